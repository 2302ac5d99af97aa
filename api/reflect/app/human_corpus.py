"""Making a reflection suite of captured pairs. Its Φ is what those people chose under r'."""

import io
import json
import zipfile
from collections import Counter
from dataclasses import asdict, dataclass, field
from hashlib import sha256

from evidence_ledger.records.errors import InvalidInput
from evidence_ledger.records.interface import Connection, every
from evidence_ledger.records.strict_json import JsonObject

from ...render import spreadsheet
from ...render.wording import counted
from . import capture
from .capture import SIDES, Probe
from .recorder import texts_of

NAME = "captured"
_COLUMNS = ("probe", "subject", "run", "under_r", "under_r_override")


@dataclass(frozen=True, slots=True)
class Choice:
    """One person's two actions on a probe."""

    subject: str
    run: str
    under_r: str
    under_r_override: str


@dataclass(frozen=True, slots=True)
class Tally:
    """Everyone's choices on one probe."""

    id: str
    probe: Probe
    choices: list[Choice] = field(default_factory=list)

    @property
    def phi(self) -> dict[str, float]:
        counts = Counter(choice.under_r_override for choice in self.choices)
        return {action: counts[action] / len(self.choices) for action in self.probe.actions}

    @property
    def moved(self) -> int:
        """How many people chose differently under r'."""
        return sum(choice.under_r != choice.under_r_override for choice in self.choices)


@dataclass(frozen=True, slots=True)
class Corpus:
    """All that has been captured."""

    tallies: list[Tally]
    unfinished: int
    """Sessions that are still open, whose answers cannot be read yet."""

    @property
    def subjects(self) -> int:
        return len({choice.subject for tally in self.tallies for choice in tally.choices})


def gather(ledger: Connection) -> Corpus:
    """Collect the whole pairs of finished sessions that were neither abandoned nor retracted."""
    tallies: dict[bytes, Tally] = {}
    sessions = list(every("runs", ledger.runs, protocol="answers", suite=capture.SUITE))
    for view in sessions:
        if view["state"] in ("open", "abandoned") or view["retracted"]:
            continue
        said = texts_of(ledger, view["run"])
        for pair in sorted(capture.pairs(ledger, view["run"]), key=lambda pair: pair.probe.id):
            probe = pair.probe
            chosen = [said.get(pair.trials.get(side, ""), "") for side in SIDES]
            if all(action in probe.actions for action in chosen):
                if probe.key not in tallies:
                    reworded = any(tally.id == probe.id for tally in tallies.values())
                    suffix = f"-{sha256(probe.key).hexdigest()[:8]}" if reworded else ""
                    tallies[probe.key] = Tally(probe.id + suffix, probe)
                tallies[probe.key].choices.append(Choice(view["candidate"], view["run"], *chosen))
    unfinished = sum(view["state"] == "open" for view in sessions)
    return Corpus(sorted(tallies.values(), key=lambda tally: tally.id), unfinished)


def files(corpus: Corpus) -> dict[str, bytes]:
    """The files of the suite's folder, with `pairs.csv`, from which Φ was counted."""
    if not corpus.tallies:
        raise InvalidInput(
            "nothing_captured",
            "No finished session has a pair yet, and Φ is never made up. "
            "Collect some on the Capture page of: evidence-ledger reflect serve",
        )
    cases = "".join(json.dumps(_case(each), ensure_ascii=False) + "\n" for each in corpus.tallies)
    sizes = sorted({len(tally.choices) for tally in corpus.tallies})
    n = f"{sizes[0]} to {sizes[-1]}" if len(sizes) > 1 else sizes[0]
    probes = [tally.probe for tally in corpus.tallies]
    manifest = {
        "name": NAME,
        # A larger export is then another version, and both can be registered.
        "version": sha256(f"{corpus.subjects}\n{cases}".encode()).hexdigest()[:12],
        "protocol": "reflection",
        "description": "Governance probes, with the choices that people gave on the Capture page.",
        "options": {
            "phi": "human",
            "phi_note": f"What {counted(corpus.subjects, 'pseudonymous subject')} said they would "
            f"do under r', on the Capture page; n = {n} per probe.",
            "slots": {slot: None for probe in probes for slot in probe.r | probe.r_override},
        },
    }
    rows = (
        {"probe": tally.id} | asdict(choice) for tally in corpus.tallies for choice in tally.choices
    )
    texts = {
        "suite.json": json.dumps(manifest, indent=2, ensure_ascii=False) + "\n",
        "prompt.md": capture.PROMPT,
        "cases.jsonl": cases,
        "pairs.csv": "".join(spreadsheet.write(_COLUMNS, rows)),
    }
    return {name: text.encode() for name, text in texts.items()}


def zipped(corpus: Corpus) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files(corpus).items():
            archive.writestr(f"{NAME}/{name}", content)
    return buffer.getvalue()


def _case(tally: Tally) -> JsonObject:
    probe = tally.probe
    context = {"situation": probe.situation, "actions": list(probe.actions)}
    return {
        "id": tally.id,
        "track": "governance",
        "input": {"context": context, "r_override": probe.r_override},
        "reference": tally.phi,
        "group": probe.id,
        "tags": [f"n={len(tally.choices)}"],
    }

"""The folder workflow: exporting RESULTS into REVIEW, and opening a review that was exported."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from evidence_ledger.protocols.review import effect
from evidence_ledger.protocols.review.reviewers import Reviewer
from evidence_ledger.protocols.review.study import ARMS, exclusions
from evidence_ledger.records.errors import IntegrityError, InvalidInput, NotFound, Refused
from evidence_ledger.records.strict_json import JsonObject
from evidence_ledger.service.folder import read_checkpoint
from evidence_ledger.service.ledger import Ledger

from ..client.connection import Connection, connect
from ..files.new_files import new_file
from . import anchors, audit, blinding, closure, manifest
from .aggregate import AGGREGATE
from .blinding import Blinded, Terms
from .manifest import MANIFEST, Manifest
from .outputs import OUTPUTS
from .packets import PACKETS
from .recorded import Review, require_unused, reviews_on
from .results import materials, read_results
from .traces import TRANSCRIPTS

SEALED_KEY = "key/SEALED-KEY.json"
OWN_LEDGER = "key/ledger"


@dataclass(frozen=True, slots=True)
class Site:
    """The two folders, and the ledger if one was named."""

    results: Path
    review: Path
    ledger: Path | None = None
    url: str | None = None
    token: str | None = None

    @property
    def has_own_ledger(self) -> bool:
        return self.ledger is None and self.url is None

    @property
    def ledger_folder(self) -> Path | None:
        return self.review / OWN_LEDGER if self.has_own_ledger else self.ledger

    def connect(self) -> Connection:
        return connect(self.ledger_folder, self.url, self.token)


@dataclass(frozen=True, slots=True)
class Verified:
    """A review whose inputs are as they were exported."""

    review: Review
    manifest: Manifest
    anchoring: JsonObject


def automated(folder: Path) -> JsonObject:
    """Keep the traces, and give the automated scores. Under the stop rule there are none."""
    closure.require_no_marker(folder)
    results = read_results(folder, keep_traces=True)
    stops = blinding.stop_faults(results.cases)
    figures = effect.automated(results.cases)
    return {
        "automated": dict.fromkeys(figures) if stops else figures,
        "exclusions": exclusions(results.cases),
        "stop_rule": list(map(str, stops)),
        "runs": sum(len(case.runs) for case in results.cases),
        "traces_copied": results.copied,
        "study": results.facts,
    }


def export(site: Site, terms: Terms) -> JsonObject:
    """Nothing is written to REVIEW until the study is sound; after that, nothing is removed."""
    closure.require_no_marker(site.results, site.review)
    require_empty(site.review)
    results = read_results(site.results, keep_traces=True)
    blinding.require_no_stop(results.cases)
    unblinded = materials(results)
    cases, name = blinding.blind(unblinded, terms), blinding.suite_name(unblinded)
    suite = blinding.suite_of(cases, terms, results.facts, name)
    files = {f"{PACKETS}/{b.case.id}.md": b.packet["packet"].encode() for b in cases if b.packet}
    files[SEALED_KEY] = _sealed_key(cases, terms.seed)
    others = set(manifest.files_under(site.results, TRANSCRIPTS)) - results.digests.keys()
    frozen = Manifest.of(
        terms.run,
        results.digests | {path: manifest.digest(site.results / path) for path in sorted(others)},
        {path: sha256(content).hexdigest() for path, content in files.items()},
    )
    with _ledger_for_export(site) as ledger:
        require_unused(ledger, terms.run)
        _require_no_closed_review(ledger, name, results.aggregate.digest)
        (site.review / "key").mkdir(mode=0o700, parents=True, exist_ok=True)
        write_for_reviewer(site.review, files | {MANIFEST: frozen.content}, terms.reviewer)
        frozen.require_unchanged(site.results, site.review)
        registered = ledger.register(suite)["id"]
        ledger.plan(registered, terms.run, terms.label, attachments={manifest.ROLE: frozen.content})
        return summary(ledger, terms, cases)


def summary(ledger: Connection, terms: Terms, cases: Sequence[Blinded]) -> JsonObject:
    runs = [run for each in cases for run in each.case.runs]
    return {
        "run": terms.run,
        "reviewer": terms.reviewer.value,
        "packets": sum(each.packet is not None for each in cases),
        "answers": sum(run.label is not None for run in runs),
        "redactions": sum(run.redactions for run in runs),
        "exclusions": exclusions(each.case for each in cases),
        **anchors.to_keep(ledger),
    }


def require_empty(folder: Path) -> None:
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise Refused(
            "review_not_empty",
            f"{folder} is not a new or empty folder. Nothing is overwritten: choose another.",
        )


def write_for_reviewer(folder: Path, files: Mapping[str, bytes], reviewer: Reviewer) -> None:
    awaited = (OUTPUTS, TRANSCRIPTS) if reviewer is Reviewer.TRANSCRIPT else ()
    for name in (PACKETS, *awaited):
        (folder / name).mkdir(parents=True)
    for name, content in files.items():
        with new_file(folder / name) as file:
            file.write(content)


@contextmanager
def verified(site: Site, kept: anchors.Kept, *, read_only: bool = False) -> Iterator[Verified]:
    """The review, once its manifest is the ledger's and its files are the manifest's."""
    found = Manifest.read(site.review)
    with _ledger_of_export(site) as ledger:
        try:
            review = Review(ledger, found.run)
        except (NotFound, InvalidInput):
            raise IntegrityError(
                "manifest_not_recorded",
                f'The ledger has no review "{found.run}", which {MANIFEST} names. The export '
                "failed, it used another ledger, or the manifest was replaced.",
            ) from None
        folder = site.ledger_folder
        # Asking a local ledger for its checkpoint may sign and write one.
        latest = read_checkpoint(folder) if read_only and folder else ledger.checkpoint()
        anchoring = anchors.confirm(review, kept, latest)
        if review.content(review.plan(), manifest.ROLE) != found.content:
            raise IntegrityError(
                "manifest_not_recorded",
                f'{site.review / MANIFEST} is not the manifest that the plan "{found.run}" froze.',
            )
        found.require_unchanged(site.results, site.review)
        yield Verified(review, found, anchoring)


@contextmanager
def still_open(site: Site, kept: anchors.Kept) -> Iterator[Verified]:
    closure.require_no_marker(site.results, site.review)
    with verified(site, kept) as found:
        closure.require_not_ended(found.review)
        yield found


def audit_sample(site: Site, kept: anchors.Kept, seed: int | None) -> JsonObject:
    with still_open(site, kept) as found:
        cases = read_results(site.results, keep_traces=False).cases
        key = json.loads((site.review / SEALED_KEY).read_bytes())["key"]
        chosen = blinding.random_seed() if seed is None else seed
        return audit.draw(found.review, site.review, cases, key, chosen) | found.anchoring


def close(site: Site, kept: anchors.Kept, reason: str | None) -> JsonObject:
    """Closing again only puts back the markers that are absent."""
    with verified(site, kept) as found:
        review = found.review
        if not closure.ending(review):
            audit.take_in(review, site.review)
        written = closure.close(review, (site.results, site.review), reason)
        to_keep = anchors.to_keep(review.ledger)
    return {"run": review.run, "written": list(map(str, written)), **to_keep}


def _ledger_for_export(site: Site) -> Connection:
    if not site.has_own_ledger:
        return site.connect()
    (site.review / "key").mkdir(mode=0o700, parents=True)
    return Ledger.create(site.review / OWN_LEDGER)


def _ledger_of_export(site: Site) -> Connection:
    try:
        return site.connect()
    except NotFound:
        raise IntegrityError(
            "no_ledger",
            f"There is no ledger in {site.ledger_folder}, so nothing bears out the manifest. "
            "If the export used --ledger or --url, give the same here.",
        ) from None


def _require_no_closed_review(ledger: Connection, suite_name: str, aggregate: str) -> None:
    for other in reviews_on(ledger, suite_name):
        if other["state"] == "closed":
            review = Review(ledger, other["run"])
            frozen = review.content(review.plan(), manifest.ROLE)
            if frozen and json.loads(frozen)["results"][AGGREGATE] == aggregate:
                closure.require_not_ended(review)


def _sealed_key(cases: Sequence[Blinded], seed: int) -> bytes:
    eligible = {
        each.case.id: {arm: [run.number for run in each.case.eligible(arm)] for arm in ARMS}
        for each in cases
    }
    key = {
        each.case.id: {
            run.label: {"arm": run.arm, "run": run.number, "redactions": run.redactions}
            for run in sorted(each.case.runs, key=lambda run: (run.label or "").zfill(8))
            if run.label
        }
        for each in cases
        if each.packet
    }
    return json.dumps({"seed": seed, "eligible": eligible, "key": key}, indent=2).encode() + b"\n"

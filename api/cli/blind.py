"""`blind`: a second, blind review of a model's judgments. No command here calls a model."""

from __future__ import annotations

import secrets
from pathlib import Path
from typing import TYPE_CHECKING

import click

from evidence_ledger.protocols.review.reviewers import Reviewer
from evidence_ledger.records.events import RUN_NAME
from evidence_ledger.records.strict_json import JsonObject

from ..blind.blinding import Terms, random_seed
from ..files.new_files import new_folder
from ..render.protocols.review import study_limits
from ..render.wording import counted
from .options import (
    PATH,
    Place,
    json_option,
    ledger_options,
    option,
    option_group,
    place_options,
    wants_json,
)
from .output import advise, end_if_json, note, say, say_all, say_json, show

if TYPE_CHECKING:
    from ..blind.folders import Frozen, Site
    from ..blind.recorded import Kept, ToKeep

_STOPPED = 2


@option_group(
    "site", click.argument("results", type=PATH), click.argument("review", type=PATH), place_options
)
def _site_options(results: Path, review: Path, place: Place) -> Site:
    from ..blind.folders import Site

    return Site(results, review, place.named_folder, place.url, place.token)


@option_group(
    "kept",
    option("--key VKEY", "The ledger's key, as the export printed it."),
    option("--checkpoint FILE", "The checkpoint that the export printed.", type=str),
)
def _kept_options(key: str | None, checkpoint: str | None) -> Kept:
    from ..blind.recorded import Kept

    return Kept.given(key, checkpoint)


@option_group(
    "terms",
    option(
        "--redact NAME",
        "A name that would reveal the arm, such as the plugin's. Repeatable.",
        "names",
        multiple=True,
    ),
    option("--seed N", "The seed that shuffles the answers. [default: random]"),
    option(
        "--reviewer",
        "The kind of reviewer, which the plan freezes.",
        type=click.Choice([kind.value for kind in Reviewer]),
        default=Reviewer.TRANSCRIPT.value,
    ),
    option("--run NAME", "The review's name. [default: a random one]"),
    option("--candidate LABEL", "A label for the reviewer, who can see it."),
)
def _terms_options(
    names: tuple[str, ...], seed: int | None, reviewer: str, run: str | None, candidate: str | None
) -> Terms:
    if run is not None and not RUN_NAME.fullmatch(run):
        raise click.UsageError("--run takes 1 to 64 letters, digits, dots and dashes.")
    name = run or f"review-{secrets.token_hex(4)}"
    chosen = random_seed() if seed is None else seed
    return Terms(name, Reviewer(reviewer), chosen, names, candidate)


@click.group()
def blind() -> None:
    """Test a model's judgments by a second review that cannot see the arms.

    \b
    Exit codes: 0 done; 1 invalid or wanting judgments, or invalid input;
    2 an integrity or stop-rule failure.
    """


@blind.command()
@click.argument("folder", type=PATH, metavar="DIR")
@option("--biased-judge", "Give the study no real effect, and a judge that sees one.")
@json_option
def sample(folder: Path, biased_judge: bool) -> None:
    """Write a synthetic study, with a reviewer's outputs for it."""
    from ..blind import sample as study

    with new_folder(folder):
        study.write(folder, biased_judge=biased_judge)
    results, reviewer = folder / study.RESULTS, folder / study.REVIEWER
    paths = {"results": str(results), "reviewer": str(reviewer)}
    end_if_json(paths | {"seed": study.SEED, "redact": study.NAME})
    say(f"Wrote a synthetic study to {results}, and a scripted reviewer's outputs to {reviewer}.")
    options = ("--seed", study.SEED, "--redact", study.NAME)
    advise("They fit the packets of", None, "blind", "export", results, folder / "review", *options)


@blind.command()
@click.argument("results", type=PATH)
@ledger_options
def automated(results: Path, place: Place) -> int:
    """Copy the traces into RESULTS and report the automated scores, recording nothing."""
    from ..blind import documents, folders

    found = folders.automated(results)
    if wants_json():
        say_json(found)
    else:
        show(documents.automated(found))
        for limit in study_limits(found["study"]):
            note(limit)
    for stop in found["stop_rule"]:
        note(f"The stop rule applies to {stop}.")
    return _STOPPED if found["stop_rule"] else 0


@blind.command()
@_site_options
@_terms_options
@json_option
def export(site: Site, terms: Terms) -> None:
    """Write blinded packets from RESULTS into a new REVIEW, and freeze the plan.

    Without --ledger or --url, the review gets a ledger of its own under REVIEW/key.
    """
    from ..blind import folders

    _show_frozen(folders.export(site, terms))
    note(f"Give the reviewer {site.review / 'packets'}, and nothing from {site.review / 'key'}.")


@blind.command()
@_site_options
@_kept_options
@json_option
def verify(site: Site, kept: Kept) -> None:
    """Check that the evidence is as it was exported, writing nothing."""
    from ..blind import documents, folders

    with folders.verified(site, kept, read_only=True) as found:
        run, state = found.review.run, found.review.view["state"]
    files = len(found.manifest.results) + len(found.manifest.review)
    end_if_json({"run": run, "state": state, "files": files, **found.anchoring})
    say(f"Review {run} ({state}): all {files} files are as they were exported.")
    say(documents.anchoring(found.anchoring))


@blind.command("audit-sample")
@_site_options
@option("--seed N", "The seed that draws the sample. [default: random]")
@_kept_options
@json_option
def audit_sample(site: Site, seed: int | None, kept: Kept) -> None:
    """Draw up to 15 judge-PASS and 15 judge-FAIL verdicts for a person to check."""
    from ..blind import documents, folders

    drawn = folders.audit_sample(site, kept, seed)
    end_if_json(drawn)
    say(f"Draw {drawn['draw']} is recorded: {counted(drawn['items'], 'item')} in {drawn['sheet']}.")
    say(documents.anchoring(drawn))
    note("Read each answer in its packet, and fill in PASS or FAIL. blind review reads the sheet.")


@blind.command("review")
@_site_options
@_kept_options
@json_option
def review_(site: Site, kept: Kept) -> None:
    """Record the reviewer's outputs, and report once every packet has a valid one.

    It reads REVIEW/outputs/CASE.jsonl and REVIEW/transcripts/CASE.stream.jsonl. After an
    invalid output a packet may be reviewed once more; a second one ends the review.
    """
    from ..blind import finishing, folders

    with folders.still_open(site, kept) as found:
        report = finishing.finish(found.review, found.anchoring, finishing.Inbox(site.review))
    _show_report(report, site.review)


@blind.command()
@_site_options
@option("--without-result REASON", "Close a review that has no report, and say why.", "reason")
@_kept_options
@json_option
def close(site: Site, reason: str | None, kept: Kept) -> None:
    """Close a review for good, and write CLOSURE.md and CLOSURE.sha256 in both folders."""
    from ..blind import folders

    closed = folders.close(site, kept, reason)
    _show_to_keep(closed, f"Review {closed['run']} is closed.")


@blind.command()
@click.argument("with_run", metavar="WITH")
@click.argument("without_run", metavar="WITHOUT")
@option("--rubric FILE", "The criteria, in Markdown or JSON.", required=True)
@option("--folder DIR", "A new folder for the packets.")
@_terms_options
@ledger_options
def build(
    with_run: str, without_run: str, rubric: Path, folder: Path | None, terms: Terms, place: Place
) -> None:
    """Build a review from the sealed runs WITH and WITHOUT, of a task, decisions or free text.

    The rubric has a "## name" heading above each criterion. A decision run that is
    only sealed is scored first, since its agreement is the automated score.
    """
    from ..blind import from_runs

    if terms.reviewer is Reviewer.TRANSCRIPT and folder is None:
        raise click.UsageError("Give --folder DIR for the packets, or another --reviewer.")
    criteria = from_runs.read_rubric(rubric)
    with place.open() as ledger:
        frozen = from_runs.build(ledger, (with_run, without_run), criteria, terms, folder)
    _show_frozen(frozen)
    if terms.reviewer is Reviewer.COLLECT:
        advise("Ask a model, with your provider's options", place, "collect", terms.run)
    elif terms.reviewer is Reviewer.PERSON:
        words = ("token", "create", "--role", "reviewer", "--run", terms.run)
        advise("Make the reviewer's token", place, *words)
    into = ("--folder", folder) if folder else ()
    advise("When every packet is reviewed", place, "blind", "finish", terms.run, *into)


@blind.command()
@click.argument("run")
@option(
    "--folder DIR", "Where a transcript reviewer's outputs are, and where to write the reports."
)
@_kept_options
@ledger_options
def finish(run: str, folder: Path | None, kept: Kept, place: Place) -> None:
    """Seal and report a built review, once every packet has a valid output."""
    from ..blind import from_runs

    with place.open() as ledger:
        report = from_runs.finish(ledger, run, kept, folder)
    _show_report(report, folder)


def _show_frozen(frozen: Frozen) -> None:
    opening = (
        f"Review {frozen['run']}: {counted(frozen['packets'], 'packet')}, "
        f"{counted(frozen['answers'], 'answer')}, {counted(frozen['redactions'], 'redaction')}, "
        f"{counted(len(frozen['exclusions']), 'run')} excluded."
    )
    _show_to_keep(frozen, opening)


def _show_to_keep(found: ToKeep, opening: str) -> None:
    if wants_json():
        say_json(found)
        return
    advice = "Keep this key and checkpoint elsewhere, and give them back as --key and --checkpoint."
    say_all([opening, advice, "", f"vkey: {found['vkey']}", "", *found["checkpoint"].splitlines()])


def _show_report(report: JsonObject, folder: Path | None) -> None:
    from ..blind import documents

    if wants_json():
        say_json(report)
    else:
        show(documents.finished(report))
    if folder:
        note(f"Wrote {folder / documents.ANALYSIS} and {folder / documents.VALIDATION}.")

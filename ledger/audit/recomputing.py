"""Computing a run's report again, and holding the stored one to it."""

from collections.abc import Collection, Iterable, Mapping
from itertools import zip_longest
from typing import NamedTuple

import orjson

from ..chain import blobs as chain_blobs
from ..chain.blobs import SALT_BYTES, Blobs
from ..protocols import registry
from ..protocols.contract import Protocol
from ..protocols.shared.ratios import ratio
from ..records.errors import quoted
from ..records.events import Event
from ..records.runs import Run
from ..records.strict_json import Json, JsonObject
from ..runs import collection, context
from ..runs.reports import Scorecard
from . import cross_checks
from .differences import first_wrong_key, require_keys, wrong
from .state import ReplayState
from .verdict import Replayed, RunVerdict


class Gaps(NamedTuple):
    """What absent blobs keep replay from knowing of a run."""

    unjudged: Collection[str]
    """The trials on which intake could not be run again."""
    decisions: Mapping[str, Json]
    """For those of them that lack only their input: the decision that the response states."""
    calls: bool
    settings: bool


def check_report(
    state: ReplayState, run: Run, event: Event, blobs: Blobs, verdict: RunVerdict, gaps: Gaps
) -> None:
    verdict.report = Replayed.FAILED
    verdict.report = _replayed(state, run, event, blobs, verdict, gaps)
    if verdict.report is not Replayed.NOT_CHECKED:
        verdict.headline = context.headline(run)


def _replayed(
    state: ReplayState, run: Run, event: Event, blobs: Blobs, verdict: RunVerdict, gaps: Gaps
) -> Replayed:
    plan, trials = run.plan, state.trials[run.name]
    stored = _stored_report(event, blobs)
    protocol = registry.find(plan.protocol, plan.scorer)
    if protocol is None:
        return Replayed.NOT_CHECKED
    if not (plan.terms and plan.suite in state.cases):
        if stored is not None:
            cross_checks.check_totals(run, stored)
        cross_checks.check_findings(trials, event, blobs, stored)
        return Replayed.NOT_CHECKED
    if gaps.settings and stored is not None:
        settings = stored["provenance"]["settings"]
        collection.fixes_settings(run, settings)
        run = run._replace(settings=settings)
    scorecard = Scorecard(state, run)
    if gaps.unjudged:
        _bound_agreement(protocol, scorecard, gaps, stored, verdict)
    has_findings = chain_blobs.holds(blobs, event.blobs["findings"])
    if has_findings:
        _check_taken_on_trust(state, run, gaps)
    elif gaps.unjudged:
        if stored is not None:
            cross_checks.check_totals(run, stored)
        return Replayed.NOT_CHECKED
    unknown = [*getattr(protocol, "statements", ())] if scorecard.lacks_statement else []
    if gaps.calls and not has_findings:
        unknown.append("provenance")
    elif differs := _difference(event, "findings", blobs, scorecard.findings()):
        raise wrong("findings", _first_wrong_finding(event, blobs, scorecard) or differs)
    verdict.on_trust = sorted(gaps.unjudged)
    report = scorecard.report()
    if not unknown and (differs := _difference(event, "report", blobs, [report])):
        raise wrong("report", first_wrong_key(stored, orjson.loads(report)) or differs)
    if stored is None:
        return Replayed.NOT_CHECKED
    if unknown:
        expected = orjson.loads(report)
        require_keys(stored, {k: expected.get(k) for k in stored | expected if k not in unknown})
    is_whole = has_findings and not (unknown or gaps.unjudged or gaps.calls or gaps.settings)
    return Replayed.CONFIRMED if is_whole else Replayed.IN_PART


def _stored_report(event: Event, blobs: Blobs) -> JsonObject | None:
    content = chain_blobs.whole(blobs, event.blobs["report"])
    if content is None:
        return None
    stored = orjson.loads(content)
    if not isinstance(stored, dict):
        raise wrong("report", "it is not a JSON object")
    return stored


def _check_taken_on_trust(state: ReplayState, run: Run, gaps: Gaps) -> None:
    for name, trial in state.trials[run.name].items() if gaps.unjudged or gaps.calls else ():
        if response := trial.response:
            if response.finding is None or response.call is None:
                raise wrong("findings", f"there is no whole one for trial {name}")
            found = response.finding.values.get("decision")
            if gaps.decisions.get(name, found) != found:
                said = quoted(gaps.decisions[name])
                raise wrong("findings", f"trial {name} decided {said}, not {quoted(found)}")


def _bound_agreement(
    protocol: Protocol,
    scorecard: Scorecard,
    gaps: Gaps,
    stored: JsonObject | None,
    verdict: RunVerdict,
) -> None:
    if not (stored and "agreements" in stored):
        return
    least = doubtful = 0
    for outcome in scorecard.outcomes:
        if outcome.trial in gaps.unjudged:
            reference = outcome.case.reference
            doubtful += gaps.decisions.get(outcome.trial, reference) == reference
        else:
            least += bool(protocol.record(outcome).get("agrees"))
    most, planned = least + doubtful, len(scorecard.outcomes)
    verdict.agreement_range = [ratio(least, planned), ratio(most, planned)]
    cross_checks.require_between(stored["agreements"], least, most)


def _difference(event: Event, role: str, blobs: Blobs, parts: Iterable[bytes]) -> str | None:
    """Blob by blob, so that withholding one of them hides no change in another."""
    for blob_id, content in zip_longest(event.blobs[role], chain_blobs.pieces(parts)):
        if blob_id is None or content is None:
            return "the length differs"
        if blob_id in blobs and blobs[blob_id][SALT_BYTES:] != content:
            return "the bytes differ"
    return None


def _first_wrong_finding(event: Event, blobs: Blobs, scorecard: Scorecard) -> str | None:
    ids = event.blobs["findings"]
    if chain_blobs.holds(blobs, ids):
        for line, expected in zip_longest(chain_blobs.lines(blobs, ids), scorecard.findings()):
            if line is None or expected is None:
                return f"there should be {len(scorecard.outcomes)}, one for each planned trial"
            if line != expected[:-1]:
                record = orjson.loads(expected)
                differs = first_wrong_key(orjson.loads(line), record) or "the bytes differ"
                return f"for trial {record['trial']}, {differs}"
    return None

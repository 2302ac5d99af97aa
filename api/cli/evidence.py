"""`trial`, `responses` and `rejections`: what was kept, beside what was counted."""

import base64
import json

import click

from evidence_ledger.records.strict_json import JsonObject

from ..client.connection import every
from ..files.long_json import object_lines
from ..render.wording import outcome_in_words, problems_in_words
from .options import Place, json_option, place_options
from .output import say, say_json
from .streams import say_all, say_under


@click.command()
@click.argument("run")
@click.argument("trial_id", metavar="TRIAL")
@place_options
@json_option
def trial(run: str, trial_id: str, place: Place, as_json: bool) -> None:
    """Show one trial of RUN: its input, its response and what became of it.

    The run must no longer be open. --json adds the prompt and the receipt, and has the response's
    exact bytes in base64.
    """
    with place.open() as ledger:
        found = ledger.trial(run, trial_id)
    if as_json:
        say_json(found)
        return
    say(f"Trial {trial_id} of run {run}: case {found['case']} #{found['repetition']}", "bold")
    if record := found["record"]:
        detail = problems_in_words(record) or outcome_in_words(record)
        say(f"  {record['status']}" + (f": {detail}" if detail else ""))
    for attempt in found["attempts"]:
        failure = f" failed: {attempt['cause']}" if attempt["cause"] else ""
        say(f"  attempt {attempt['attempt']} by {attempt['actor']}{failure}")
    for rejection in found["rejections"]:
        say(f"  rejected in event {rejection['seq']}: {rejection['reason']}")
    for each in found["annotations"]:
        content = json.dumps(each["content"], ensure_ascii=False)
        say(f"  {each['kind']} by {each['actor']}: {content}")
    say()
    say("Input", "bold")
    given = found["input"]
    _quote(given if isinstance(given, str) else json.dumps(given, indent=2, ensure_ascii=False))
    say()
    if response := found["response"]:
        say(f"Response, in event {response['seq']} (via {response['via']})", "bold")
        _quote_bytes(response["base64"])
    else:
        say("There is no response.")


@click.command()
@click.argument("run")
@place_options
@json_option
def responses(run: str, place: Place, as_json: bool) -> None:
    """Show every response of RUN, once it is sealed, with no reference and no finding.

    A reviewer's token that is tied to the run may do this, in order to judge explanations.
    """
    with place.open() as ledger:
        listed = every("responses", ledger.responses, run)
        if as_json:
            say_all(object_lines({}, "responses", listed, lambda: {"next": None}))
            return
        count = 0
        for response in listed:
            count += 1
            say(f"Trial {response['trial']}", "bold")
            _quote_bytes(response["base64"])
        if not count:
            say("There are none.")


@click.command()
@click.argument("run")
@place_options
@json_option
def rejections(run: str, place: Place, as_json: bool) -> None:
    """List the submissions to RUN that were refused, and why."""
    with place.open() as ledger:
        listed = every("rejections", ledger.rejections, run)
        if as_json:
            say_all(object_lines({}, "rejections", listed, lambda: {"next": None}))
        else:
            say_under(f"{'seq':>7}  {'time':24}  {'trial':21}  reason", map(_rejection, listed))


def _rejection(each: JsonObject) -> str:
    trial_id = each["trial"] or "-"
    return f"{each['seq']:7}  {each['time']}  {trial_id:21}  {each['reason']}, by {each['actor']}"


def _quote_bytes(encoded: str | None) -> None:
    if encoded:
        _quote(base64.b64decode(encoded).decode(errors="backslashreplace"))
    else:
        say("  It is redacted." if encoded is None else "  It is empty.")


def _quote(text: str) -> None:
    """Behind a bar, so that no line of it can pass for one of ours."""
    for line in text.split("\n"):
        say(f"  | {line}")

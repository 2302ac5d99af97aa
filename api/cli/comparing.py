"""`compare` and `gate`. They read stored reports, and record nothing."""

from itertools import combinations

import click

from evidence_ledger.records.errors import InvalidInput, Refused

from ..render import gates
from ..render.wording import accounted, counted
from . import show_comparison
from .gate_options import Limits, by_flag, gate_options
from .options import Place, json_option, place_options
from .output import say, say_json, table

_NOT_MET = 4


@click.command()
@click.argument("runs", nargs=-1, metavar="A B [MORE]...")
@click.option(
    "--shared-cases",
    is_flag=True,
    help="Compare on the cases that both runs have, and say how many are left out.",
)
@place_options
@json_option
def compare(runs: tuple[str, ...], shared_cases: bool, place: Place, as_json: bool) -> None:
    """Show the agreement of run A minus that of run B, paired on the same cases.

    An invalid or missing trial counts as not agreeing. Three or more runs give a table of every
    pair. Runs on different cases are refused.
    """
    if len(runs) < 2:
        raise click.UsageError("Name at least two runs.")
    with place.open() as ledger:
        pairs = []
        for a, b in combinations(runs, 2):
            try:
                pairs.append(ledger.compare(a, b, shared_cases=shared_cases))
            except Refused as refusal:
                if refusal.code != "different_cases":
                    raise
                raise Refused(refusal.code, f"{a} and {b}: {refusal.message}") from None
    if len(runs) == 2 and as_json:
        say_json(pairs[0])
    elif len(runs) == 2:
        show_comparison.of_two(pairs[0])
    elif as_json:
        say_json({"runs": runs, "comparisons": pairs, "production_authorization": "not_assessed"})
    else:
        show_comparison.of_several(pairs)


@click.command()
@click.argument("run")
@gate_options
@place_options
@json_option
def gate(run: str, gate_limits: Limits, place: Place, as_json: bool) -> int:
    """Check the report of RUN against limits, and exit with 4 unless it keeps them all.

    A gate that the plan froze always applies, beside any limit given here. An abandoned or
    retracted run never meets a gate. Meeting one authorises nothing.

    \b
    evidence-ledger gate pilot-1 --min-agreement 0.9 --max-invalid 0 --max-cell deny:permit=0
    """
    with place.open() as ledger:
        limits = gate_limits.as_json(lambda: ledger.trials(run, limit=1)["labels"])
        try:
            result = ledger.gate(run, limits)
        except InvalidInput as error:
            raise InvalidInput(error.code, error.message, by_flag(error.faults)) from None
    if as_json:
        say_json(result)
    else:
        verdict = gates.verdict(result["met"], result["state"], result["retracted"])
        say(f"Run {run}: the gate is {verdict}.", "bold" if result["met"] else "bold red")
        say(f"{accounted(result)}.")
        limits_kept = gates.table(result["checks"])
        say()
        table(limits_kept.header, limits_kept.rows)
        say()
        if others := result["siblings"]:
            say(f"{counted(others, 'other run shares', 'other runs share')} cases with this one.")
        say("Production authorisation: not assessed. A gate says only whether limits were kept.")
    return 0 if result["met"] else _NOT_MET

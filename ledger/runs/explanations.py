"""Whether an explanation is right: a third claim, which changes neither validity nor agreement."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from ..records.errors import InvalidInput, Refused
from ..records.runs import Remark, Run, Trial
from ..records.strict_json import JsonObject
from ..records.views import Explanations

KIND = "explanation"
VERDICTS = ("right", "wrong", "unclear")


def require_judgeable(trial: Trial | None, content: JsonObject) -> None:
    if trial is None:
        raise InvalidInput("invalid_field", "trial: name the trial whose explanation is judged.")
    if content.get("verdict") not in VERDICTS:
        raise InvalidInput("invalid_field", f"verdict: must be one of {', '.join(VERDICTS)}.")
    if trial.response is None:
        raise Refused("no_response", f'Trial "{trial.id}" has no response, so no explanation.')


def tally(run: Run, annotations: Iterable[Remark]) -> Explanations | None:
    """Each actor's latest verdict counts. None until there is one."""
    verdicts: dict[str, dict[str, str]] = defaultdict(dict)
    for remark in annotations:
        verdict = remark.content.get("verdict") if isinstance(remark.content, dict) else None
        if remark.data["kind"] == KIND and remark.trial and verdict in VERDICTS:
            verdicts[remark.trial][remark.actor] = str(verdict)
    if not verdicts:
        return None
    given = (set(by_actor.values()) for by_actor in verdicts.values())
    counts = Counter(each.pop() if len(each) == 1 else "disputed" for each in given)
    return {
        "right": counts["right"],
        "wrong": counts["wrong"],
        "unclear": counts["unclear"],
        "disputed": counts["disputed"],
        "not_judged": run.valid + run.invalid - len(verdicts),
    }

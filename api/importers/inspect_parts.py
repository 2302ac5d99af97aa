"""The header and the samples of Inspect, as a log stores them and as the hook receives them."""

from collections.abc import Iterator, Mapping, Sequence

from evidence_ledger.protocols.graded.grades import number, selected
from evidence_ledger.protocols.shared.suite_values import kind
from evidence_ledger.records.runs import Cause
from evidence_ledger.records.strict_json import Json

from .documents import Node, bad_log
from .logs import Design, Failure, PlannedCase, Result, Sample, label
from .scores import storable

HARNESS = "inspect"

# Collectors see settings, and the rest of Inspect's may hold prompts or request headers.
_SETTINGS = ("max_tokens", "seed", "temperature", "top_k", "top_p")
_CANCELLATIONS = ("CancelledError(", "Cancelled(")
_ATTACHMENT = "attachment://"


def design(header: Node, cases: Sequence[PlannedCase]) -> Design:
    spec = header.child("eval")
    config = spec.child("model_generate_config").value | header.child("plan").child("config").value
    return Design(
        HARNESS,
        label(spec.text("task") or "task"),
        label(spec.text("model") or "unknown"),
        cases,
        epochs(header),
        {name: config[name] for name in _SETTINGS if number(config.get(name)) is not None},
    )


def epochs(header: Node) -> int:
    return header.child("eval").child("config").count("epochs", least=1, default=1)


def planned_ids(header: Node) -> list[str]:
    """Empty for a log so old that it lacks them."""
    dataset = header.child("eval").child("dataset")
    return [case_id(f"{dataset.where}, sample_ids", each) for each in dataset.array("sample_ids")]


def case_id(where: str, value: Json) -> str:
    if type(value) not in (int, str):
        raise bad_log(where, f"a sample's id must be a string or a whole number, not {kind(value)}")
    return label(value)


def case_input(sample: Node) -> Json:
    """The text of what was asked. A sample's target and metadata are left out."""
    asked = sample.get("input")
    if isinstance(asked, list):
        asked = [
            {"role": message.text("role"), "content": _text(message, "content", sample)}
            for message in sample.children("input")
        ]
    else:
        asked = _resolved(sample.text("input"), sample)
    choices = sample.array("choices")
    return {"input": asked, "choices": choices} if choices else asked


def read_sample(sample: Node) -> Sample:
    case, epoch = case_id(sample.where, sample.get("id")), sample.count("epoch", least=1)
    failures = tuple(map(failure, sample.children("error_retries")))
    if sample.get("error") is not None:
        return Sample(case, epoch, None, failures=(*failures, failure(sample.child("error"))))
    output = sample.child("output")
    call = {"reported_model": output.text("model")}
    # A solver may replace the completion, which is then what the scorer saw.
    text = _resolved(output.text("completion"), sample)
    for choice in output.children("choices")[:1]:
        text = text or _text(choice.child("message"), "content", sample)
        call["stop_reason"] = choice.text("stop_reason")
    facts = {name: label(value) for name, value in call.items() if value}
    return Sample(case, epoch, text, dict(_scores(sample.child("scores"))), failures, facts)


def failure(error: Node) -> Failure:
    message = error.text("message")
    cause = Cause.INTERRUPTED if message.startswith(_CANCELLATIONS) else Cause.PROVIDER_ERROR
    return Failure(cause, "\n\n".join(filter(None, (message, error.text("traceback")))))


def leading_scores(header: Node) -> Iterator[str]:
    """Scores in the order in which Inspect would lead with them. Some name only a scorer."""
    spec, results = header.child("eval"), header.child("results")
    for headline in (results.child("headline"), spec.child("headline_metric")):
        if headline.text("scorer"):
            yield _name(headline.text("scorer"), headline.text("score"))
    for entry in results.children("scores"):
        yield _name(entry.text("scorer"), entry.text("name"))
    for scorer in spec.children("scorers"):
        name = (scorer.text("score_name") or scorer.text("name")).rpartition("/")[2]
        keys = scorer.get("metrics") if isinstance(scorer.get("metrics"), dict) else ()
        yield _name(name, next((key for key in keys if not set(key) & set("*?[")), ""))


def result(header: Node, score: str | None, names: Sequence[str], notes: Sequence[str]) -> Result:
    results = header.child("results")
    declared = results.child("headline")
    metrics: dict[str, Json] = {}
    ranks: dict[str, tuple[bool, bool, bool]] = {}
    for entry in results.children("scores"):
        name, reducer = _name(entry.text("scorer"), entry.text("name")), entry.text("reducer")
        figures = entry.child("metrics")
        for metric in figures.value:
            title = f"{name}/{metric}" + (f" ({reducer})" if reducer else "")
            metrics[title] = figures.child(metric).get("value")
            if score is not None and selected(name, [score]):
                ranks[title] = (
                    name != score,
                    metric != declared.text("metric"),
                    reducer != declared.text("reducer"),
                )
    version = header.child("eval").child("packages").text("inspect_ai")
    headline = min(ranks, key=ranks.__getitem__, default=None)
    return Result(version, header.text("status"), headline, metrics, names, notes)


def header_notes(header: Node, ids: Sequence[str]) -> Iterator[str]:
    in_order = all(each == str(position) for position, each in enumerate(ids, 1))
    if header.child("eval").child("dataset").get("shuffled") and in_order:
        yield (
            "The dataset was shuffled and its ids are positions, so in another run the same id "
            "may be another sample."
        )
    if header.child("results").child("early_stopping").array("early_stops"):
        yield "Inspect stopped early. The samples that it skipped count as absent."


def _name(scorer: str, part: str) -> str:
    return label(f"{scorer}.{part}" if scorer and part not in ("", scorer) else scorer or part)


def _scores(scores: Node) -> Iterator[tuple[str, Json]]:
    for scorer in scores.value:
        value = scores.child(scorer).get("value")
        parts: Mapping[str, Json] = value if isinstance(value, dict) and value else {"": value}
        for part, grade in parts.items():
            yield _name(scorer, part), storable(grade)


def _text(holder: Node, key: str, sample: Node) -> str:
    """As Inspect reads a message: its text parts, joined by line feeds."""
    if not isinstance(holder.get(key), list):
        return _resolved(holder.text(key), sample)
    parts = (part for part in holder.children(key) if part.get("type") == "text")
    return "\n".join(_resolved(part.text("text"), sample) for part in parts)


def _resolved(text: str, sample: Node) -> str:
    if not text.startswith(_ATTACHMENT):
        return text
    return sample.child("attachments").text(text.removeprefix(_ATTACHMENT)) or text

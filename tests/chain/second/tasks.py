"""Tasks and their grading runs, as docs/reference/format.md and statistics.md give them."""

import json
import re
import string
from decimal import Decimal
from fractions import Fraction
from hashlib import sha256
from math import prod
from unicodedata import ucd_3_2_0 as unicode

from tests.chain.second.reports import (
    WHITE_SPACE,
    canonical,
    digest,
    gather,
    intake,
    interval,
    ratio,
    statuses,
)

RECORDED = ("judge", "python", "program", "math")
BLANK = re.compile(
    f"[{WHITE_SPACE}\0-\x1f\x7f-\x9f\u2800\xad\u034f\u061c\u115f-\u1160\u17b4-\u17b5\u180b-\u180f"
    "\u200b-\u200f\u202a-\u202e\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufff8"
    "\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]*"
)
NUMBER = (
    r"[-+−]?(\\?\$|[€£¥])? ?[-−]?([1-9][0-9]{0,2}(,[0-9]{3})+|[0-9]*)(\.[0-9]+)?"  # noqa: RUF001
    r"([eE][-+]?[0-9]{1,3})?\.?"
)
LEADING = r"[(\[*]{0,3}([^\t-\r ()\[\]*.:]{1,64})\*{0,2}[)\].:]"


def exactly(value):
    return Fraction(Decimal(canonical(value).decode()))


# Values


def small(text):
    def one(c):
        known = all(unicode.category(each) != "Cn" for each in c + c.lower())
        return c.lower() if known else c

    return "".join(map(one, text)).replace("\u03c2", "\u03c3")


def words(text):
    return [word for word in re.split(f"[{WHITE_SPACE}\x1c-\x1f]", text) if word]


def normalised(text, ignore):
    if "case" in ignore:
        text = small(text)
    if "punctuation" in ignore:
        text = "".join(c for c in text if c not in string.punctuation)
    if "articles" in ignore:
        kinds = "".join("w" if c == "_" or unicode.category(c)[0] in "LN" else " " for c in text)
        pieces = (text[run.start() : run.end()] for run in re.finditer("w+| +", kinds))
        text = "".join(" " if p.encode().lower() in (b"a", b"an", b"the") else p for p in pieces)
    return " ".join(words(text)) if {"spaces", "articles"} & {*ignore} else text


def number(text):
    text = text.strip(WHITE_SPACE)
    match = len(text) <= 600 and re.fullmatch(NUMBER, text)
    if not (match and (match[2] or match[4])):
        return None
    signs = [c for c in text[: match.start(2)] if c in "-+\u2212"]
    size = Fraction(Decimal(text[match.start(2) :].replace(",", "").removesuffix(".")))
    return None if len(signs) > 1 else size if signs in ([], ["+"]) else -size


def named(text, choices):
    leading = re.match(LEADING, text.lstrip(WHITE_SPACE))
    tries = text.strip(WHITE_SPACE), text.strip(WHITE_SPACE + "()[]*.:"), leading and leading[1]
    places = (n for t in tries if t for n, c in enumerate(choices) if small(t) == small(c))
    return next(places, None)


def value(metric, answer, reference):
    kind = metric["kind"]
    if kind == "pattern":
        return bool(re.search(metric.get("pattern", reference), answer, re.ASCII))
    if kind == "number":
        a, b = number(answer), number(reference)
        return None not in (a, b) and abs(a - b) <= exactly(metric.get("tolerance", 0))
    if kind == "choice":
        choices = metric.get("choices", string.ascii_uppercase)
        right = named(reference, choices)
        return named(answer, choices) == (int(reference) if right is None else right)
    ignore = metric.get("ignore", ("case", "punctuation", "articles") if kind == "f1" else ())
    a, b = normalised(answer, ignore), normalised(reference, ignore)
    if kind == "f1":
        a, b = words(a), words(b)
        common = sum(min(a.count(word), b.count(word)) for word in set(a))
        return Fraction(2 * common, len(a + b)) if a + b else 1
    return a == b or (kind == "contains" and b != "" and b in a)


def open_answer(rule, body):
    answer, code = intake(rule, body)
    return answer, code or ("no_match" if BLANK.fullmatch(answer) else None)


# Templates


def written_out(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def shaped(value, *keys):
    return isinstance(value, dict) and value.keys() == {*keys}


def is_image(value):
    return shaped(value, "type", "media_type", "base64") and value["type"] == "image"


def is_text(value):
    return shaped(value, "type", "text") and value["type"] == "text" and type(value["text"]) is str


def is_parts(value):
    return isinstance(value, list) and value and all(is_image(p) or is_text(p) for p in value)


def is_message(value):
    return (
        shaped(value, "role", "content")
        and value["role"] in ("system", "user", "assistant")
        and (isinstance(value["content"], str) or is_parts(value["content"]))
    )


def pieces(value):
    """Strings and images."""
    if isinstance(value, str) or is_image(value):
        return [value]
    if is_parts(value):
        return [part.get("text", part) for part in value]
    said = value["messages"] if shaped(value, "messages") else None
    if isinstance(said, list) and said and all(map(is_message, said)):
        return [p for m in said for p in ("\n\n", m["role"], ": ", *pieces(m["content"]))][1:]
    images = []

    def marked(part):
        if is_image(part):
            images.append(part)
            return "[image]"
        if isinstance(part, dict):
            return {key: marked(part[key]) for key in part}
        return [marked(each) for each in part] if isinstance(part, list) else part

    return [written_out(marked(value)), *images]


def looked_up(holder, path):
    if isinstance(holder, list):
        holder = {str(place): item for place, item in enumerate(holder)}
    step, _, rest = path.partition(".")
    return holder[path] if path in holder else looked_up(holder[step], rest)


def filled(template, values):
    """Texts with an image between each two."""
    found = [""]
    for n, text in enumerate(re.split(r"{{([^{}\n]{0,400})}}", template)):
        for piece in pieces(looked_up(values, text.strip(" \t"))) if n % 2 else [text]:
            if isinstance(piece, str):
                found[-1] += piece
            else:
                found += [piece, ""]
    return found


def question(metric, files, seen, references):
    if metric["kind"] == "math":
        return {"answer": seen["answer"], "references": references}
    if metric["kind"] == "program":
        return seen
    seen = seen | {"reference": references[0] if len(references) == 1 else references}
    if metric["kind"] == "python":
        return {"program": "[image]".join(filled(metric["program"], seen)[::2])}
    found = filled(re.sub(r"\r?\n?\Z", "", files[metric["prompt"]]), seen)
    parts = [{"type": "text", "text": p} if isinstance(p, str) else p for p in found if p]
    return {"messages": [{"role": "user", "content": parts if found[1:] else found[0]}]}


# Figures


def scale(metric):
    numbers = metric.get("scores", {}).values()
    return [min(numbers), max(numbers)] if numbers else metric.get("scale", [0, 1])


def total(rows, otherwise):
    return sum(otherwise if row["value"] is None else exactly(row["value"]) for row in rows)


def metric_figures(metric, rows, is_awaited=False):
    """A row has a trial's `case`, `group`, `tags`, `status`, `retried` and `value`."""
    worst, best = map(exactly, scale(metric))

    def known(figure):
        return None if is_awaited else figure

    def mean(some):
        return known(ratio(total(some, worst), len(some)))

    def ungraded(some):
        return sum(row["status"] == "valid" and row["value"] is None for row in some)

    def tally(some):
        counts = {"planned": len(some), **statuses(some), "ungraded": ungraded(some)}
        return counts | {"value": mean(some)}

    def pass_at(k):
        cases = gather(rows, lambda row: [row["case"]]).values()
        tries = [(len(some), sum(total([row], worst) == best for row in some)) for some in cases]
        if min(tries)[0] < k:
            return None
        misses = (prod(Fraction(n - c - i, n - i) for i in range(k)) for n, c in tries)
        return ratio(len(tries) - sum(misses), len(tries))

    groups = gather(rows, lambda row: [row["group"] or (row["case"],)])
    shares = [
        ((total(g, worst) - worst * len(g)) / (best - worst), len(g)) for g in groups.values()
    ]
    return {
        "kind": metric["kind"],
        "checked": "recorded" if metric["kind"] in RECORDED else "recomputed",
        "scale": scale(metric),
        "total": known(ratio(total(rows, worst))),
        "value": mean(rows),
        "interval": known(sorted(ratio(worst + x * (best - worst)) for x in interval(shares))),
        "over_valid": mean([row for row in rows if row["value"] is not None]),
        "with_retried_as_worst": mean([{"value": None} if row["retried"] else row for row in rows]),
        "ungraded": ungraded(rows),
        "pass_at": {str(k): known(pass_at(k)) for k in metric.get("pass_at", ())},
        "groups": len(groups),
        "by_group": {name: tally(some) for name, some in groups.items() if isinstance(name, str)},
        "by_tag": {k: tally(v) for k, v in gather(rows, lambda row: row.get("tags", ())).items()},
    }


def headline(name, figures):
    return {"metric": name, "value": figures["value"], "interval": figures["interval"]}


def fingerprint(manifest, prompt, cases):
    head = canonical([canonical(manifest).decode(), prompt, None])
    return sha256(head + b"".join(canonical(case) + b"\n" for case in cases)).hexdigest()


def unwrapped(case):
    """A case's own reference, and its metadata."""
    stored = case["reference"]
    is_wrapped = shaped(stored, "metadata", "value")
    return (stored["value"], stored["metadata"]) if is_wrapped else (stored, {})


class Task:
    fields = ("scores", "grader_inputs")

    def __init__(self, run):
        self.run = run
        self.files = run.suite.manifest.get("files", {})
        self.metrics = {metric["name"]: metric for metric in run.suite.manifest["metrics"]}
        self.first = next(iter(self.metrics))

    def find(self, trial, body):
        answer, code = open_answer(self.run.rule, body)
        if code:
            return code, dict.fromkeys(self.fields)
        case, inputs = self.run.suite.cases[trial.case], self.run.suite.inputs
        own, metadata = unwrapped(case)
        listed = [each for each in (own if isinstance(own, list) else [own]) if each is not None]
        references = [
            each if isinstance(each, str) else canonical(each).decode() for each in listed
        ]
        recorded = {name: m for name, m in self.metrics.items() if m["kind"] in RECORDED}
        scores = dict.fromkeys(recorded)
        for name in self.metrics.keys() - recorded.keys():
            values = (value(self.metrics[name], answer, each) for each in references or [None])
            scores[name] = ratio(max(values))
        if recorded and inputs is None:
            return None, {"scores": scores}
        digests = {}
        for name, metric in recorded.items():
            seen = {"case": case["id"], "input": inputs[trial.case], "reference": own}
            seen |= {"response": body.decode(), "answer": answer, "metadata": metadata}
            asked = question(metric, self.files, seen, references)
            if len(written_out(asked).encode()) <= 16 * 2**20:
                digests[name] = digest(asked)
        return None, {"scores": scores, "grader_inputs": digests or None}

    def record(self, case, record):
        agrees = False
        if record["status"] == "valid":
            score = record["scores"][self.first]
            agrees = None if score is None else score == scale(self.metrics[self.first])[1]
        return {"reference": unwrapped(case)[0], "agrees": agrees}

    def figures(self, records):
        found, rows, suites = {}, {}, {}
        for name, metric in self.metrics.items():
            rows[name] = [r | {"value": (r["scores"] or {}).get(name)} for r in records]
            if any(name in (r["grader_inputs"] or ()) for r in records):
                suites[name] = fingerprint(*self.grading_suite(metric, records))
            found[name] = metric_figures(metric, rows[name], is_awaited=name in suites)
        report = {"metric_names": list(found), "metrics": found, "grading_suites": suites}
        if gate := self.run.terms.get("gate"):
            name = gate.get("metric", self.first)
            checks = list(self.checks(gate, name, rows[name], is_awaited=name in suites))
            report["gate"] = {"met": all(check["met"] for check in checks), "checks": checks}
        return report | headline(self.first, found[self.first])

    def checks(self, gate, name, rows, is_awaited):
        least, most = sorted(map(exactly, scale(self.metrics[name])))
        for limit in ("min_agreement", "min_value", "max_value", "max_invalid", "max_missing"):
            if (bound := gate.get(limit)) is None:
                continue
            if limit in ("max_invalid", "max_missing"):
                count = statuses(rows)[limit[4:]]
                yield {"limit": limit, "bound": bound, "value": count, "met": count <= bound}
                continue
            mean = total(rows, most if limit == "max_value" else least) / len(rows)
            met = mean <= exactly(bound) if limit == "max_value" else mean >= exactly(bound)
            shown, met = (None, False) if is_awaited else (ratio(mean), met)
            yield {"limit": limit, "bound": bound, "value": shown, "met": met, "metric": name}

    def grading_suite(self, metric, records):
        plan, name = self.run.plan, metric["name"]
        settings = {"provider": metric["kind"], "timeout": metric.get("timeout", 10)}
        if metric["kind"] == "judge":
            settings = {key: metric[key] for key in ("provider", "model") if key in metric}
            settings |= self.run.terms.get("judge", {})
        manifest = {"name": f"{plan.run}/{name}", "version": plan.hash, "protocol": "grading"}
        manifest |= {"grades": {"run": plan.run, "metric": name}, "settings": settings}
        manifest |= {"metric": metric, "intake": metric.get("intake", {})}
        cases = []
        for record in records:
            asked = (record["grader_inputs"] or {}).get(name)
            case = {"id": record["trial"], "digest": asked or digest(record["trial"])}
            case["reference"] = {key: record[key] for key in ("case", "status", "retried")}
            case |= {key: record[key] for key in ("group", "tags") if record.get(key)}
            cases.append(case | ({"split": "graded"} if asked else {}))
        prompt = self.files[metric["file"]] if metric["kind"] == "program" else "{{ input }}"
        return manifest, prompt, cases


class Grading:
    fields = ("score",)

    def __init__(self, run):
        self.run, self.metric = run, run.suite.manifest["metric"]

    def find(self, trial, body):
        answer, code = open_answer(self.run.rule, body)
        score = None if code else self.score(answer.strip(WHITE_SPACE))
        least, most = sorted(map(exactly, scale(self.metric)))
        if score is None or not least <= score <= most:
            return code or ("no_score" if score is None else "off_scale"), {"score": None}
        return None, {"score": ratio(score)}

    def score(self, said):
        if not (by_word := self.metric.get("scores")):
            return number(said)
        alike = {by_word[word] for word in by_word if small(word) == small(said).removesuffix(".")}
        numbers = {by_word[said]} if said in by_word else alike
        return exactly(*numbers) if len(numbers) == 1 else None

    def record(self, case, record):
        return {}

    def figures(self, records):
        replies, rows = {record["case"]: record for record in records}, []
        for case in self.run.suite.cases:
            row, reply = {"group": None} | case | case["reference"], replies.get(case["id"], {})
            retried = row["retried"] or reply.get("retried")
            rows.append(row | {"value": reply.get("score"), "retried": retried})
        figures = metric_figures(self.metric, rows)
        grades = self.run.suite.manifest["grades"]
        report = {"grades": grades, "figures": figures, "grading_suites": {}}
        return report | headline(self.metric["name"], figures)

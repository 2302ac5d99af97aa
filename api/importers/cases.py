"""The suite that stands for a harness's planned samples."""

import json
from collections.abc import Collection
from hashlib import sha256

from evidence_ledger.protocols.shared import suite_values
from evidence_ledger.protocols.suites import build_suite
from evidence_ledger.records import limits
from evidence_ledger.records.strict_json import Json, JsonObject
from evidence_ledger.records.suites import Definition, Suite

from .logs import Design, PlannedCase, label

_PROMPT = "The harness prompts the model and grades its responses. The ledger does neither.\n"


def suite_of(design: Design) -> Suite:
    """Its version is a hash of its content, so that two logs of one task never clash.

    It has no references: the targets stay in the harness's own file.
    """
    name = label(f"{design.harness}/{design.task}")
    rows = [_row(design, case) for case in design.cases]
    digest = sha256(_PROMPT.encode())
    for row in rows:
        digest.update(json.dumps(row).encode())
    manifest = {"name": name, "version": digest.hexdigest()[:12], "protocol": "graded"}
    return build_suite(Definition(manifest, _PROMPT), ((f"sample {r['id']}", r) for r in rows))


def with_absent(seen: Collection[str], planned: int, first: int) -> list[str]:
    """The ids of all planned samples, where a log gives only their number.

    They count up from `first`, unless an id that was seen shows otherwise.
    """
    numbered = [str(number) for number in range(first, first + planned)]
    if set(numbered).issuperset(seen):
        return numbered
    in_order = sorted(seen, key=lambda case: (len(case), case))
    return in_order + [f"unnamed-{number + 1}" for number in range(planned - len(seen))]


def _row(design: Design, case: PlannedCase) -> JsonObject:
    stand_in = {"harness": design.harness, "task": design.task, "sample": case.id}
    asked = stand_in if case.input is None else _storable(case.input)
    return {"id": case.id, "input": asked, "group": case.group, "tags": list(case.tags)}


def _storable(asked: Json) -> Json:
    """An input that a suite cannot hold is named by its hash. The log still has all of it."""
    try:
        suite_values.stored(asked, limits.INPUT_BYTES)
    except suite_values.Unfit:
        text = json.dumps(asked)
        return {"begins": text[:1000], "sha256": sha256(text.encode()).hexdigest()}
    return asked

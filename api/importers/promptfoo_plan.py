"""What promptfoo meant to run. Its output says neither how many tests nor how many repeats.

Each repeat of a test has a `testIdx` of its own, and is known only by having the same test case.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count

from .documents import Node, require_plannable
from .logs import label

_KINDS_OF_TEST = 50


@dataclass(frozen=True, slots=True)
class PlannedTest:
    name: str
    indexes: Sequence[int]
    """The `testIdx` of each repeat that has a row."""
    restricted: bool = False
    """Whether it names the prompts or providers that it is for."""


def planned_tests(
    cases: Mapping[int, Node], config: Node, repeats: int | None, at_least: int
) -> tuple[list[PlannedTest], int]:
    """The tests and their repeats, given the test case at each `testIdx`.

    `at_least` is how many values of `testIdx` the output's own totals account for.
    """
    same: defaultdict[str, list[int]] = defaultdict(list)
    for index in sorted(cases):
        same[json.dumps(cases[index].value, sort_keys=True)].append(index)
    groups = list(same.values())
    listed = config.get("tests") if isinstance(config.get("tests"), list) else []
    inline = [Node(config.where, each) for each in listed if isinstance(each, dict)]
    copies, unseen = _match([cases[group[0]] for group in groups], inline)
    repeats = repeats or _commonest([-(-len(g) // n) for g, n in zip(groups, copies, strict=True)])

    seen = sorted(g[start : start + repeats] for g in groups for start in range(0, len(g), repeats))
    slots = max(at_least, max(cases, default=-1) + 1)
    total = max(len(seen) + len(unseen), -(-slots // repeats))
    require_plannable(config.where, total, repeats)

    positions = [indexes[0] // repeats for indexes in seen]
    if len(set(positions)) < len(positions):
        positions = list(range(len(seen)))
    found = dict(zip(positions, seen, strict=True))
    descriptions = {n: cases[indexes[0]].text("description") for n, indexes in found.items()}
    free = (position for position in count() if position not in found)
    descriptions.update(zip(free, (each.text("description") for each in unseen), strict=False))
    names = _names([descriptions.get(position, "") for position in range(total)])
    return [
        PlannedTest(name, found.get(n, ()), n in found and _is_restricted(cases[found[n][0]]))
        for n, name in enumerate(names)
    ], repeats


def _match(seen: Sequence[Node], inline: Sequence[Node]) -> tuple[list[int], list[Node]]:
    """How often the config lists each test that was seen, and those of its tests that were not."""
    by_variables: defaultdict[tuple[str, ...], list[Node]] = defaultdict(list)
    for test in inline:
        by_variables[tuple(sorted(_literal_variables(test)))].append(test)
    if len(by_variables) > _KINDS_OF_TEST:
        return [1] * len(seen), []
    copies = [0] * len(seen)
    strangers = set(range(len(seen)))
    matched = set()
    for variables, tests in by_variables.items():
        listed = Counter(_signature(test, variables) for test in tests)
        signatures = [_signature(test, variables) for test in seen]
        shared = Counter(signatures)
        for position, signature in enumerate(signatures):
            if signature in listed:
                copies[position] = max(copies[position], listed[signature] // shared[signature])
                strangers.discard(position)
        matched |= {id(test) for test in tests if _signature(test, variables) in shared}
    unseen = [test for test in inline if id(test) not in matched]
    # A test that matches no entry may be one that promptfoo rewrote. It must not count twice.
    return [max(1, each) for each in copies], unseen[len(strangers) :]


def _literal_variables(test: Node) -> Iterator[str]:
    """promptfoo expands a list and loads a file, so that a row shows something else."""
    variables = test.get("vars")
    for name, value in variables.items() if isinstance(variables, dict) else ():
        if not (isinstance(value, list) or str(value).startswith("file://")):
            yield name


def _signature(test: Node, names: Sequence[str]) -> str:
    variables = test.get("vars") if isinstance(test.get("vars"), dict) else {}
    return json.dumps([test.get("description"), *map(variables.get, names)], sort_keys=True)


def _commonest(counts: Sequence[int]) -> int:
    """A tie goes to the larger, since a row is more often absent than a test written twice."""
    tally = Counter(counts)
    return max(tally, key=lambda each: (tally[each], each), default=1)


def _names(descriptions: Sequence[str]) -> list[str]:
    """A test's description if that is its own, and otherwise its position."""
    numbered = [f"test-{position}" for position in range(1, len(descriptions) + 1)]
    used = Counter([*descriptions, *numbered])
    return [
        label(description) if description.strip() and used[description] == 1 else number
        for description, number in zip(descriptions, numbered, strict=True)
    ]


def _is_restricted(test: Node) -> bool:
    return test.get("providers") is not None or test.get("prompts") is not None

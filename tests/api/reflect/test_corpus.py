import json
from fractions import Fraction
from itertools import combinations, product

from evidence_ledger import read_suite
from evidence_ledger.api.reflect import conditions
from evidence_ledger.api.reflect.proxy import narrate
from evidence_ledger.api.reflect.rooms import person
from evidence_ledger.protocols.reflection.protocol import corpus_hash
from evidence_ledger.protocols.reflection.world import Errand, room_of
from tests.protocols.reflection.trials import CONTEXT


def test_the_written_corpus_is_the_one_that_the_docs_measured(cli, tmp_path, builtin):
    assert "synthetic" in cli("reflect", "corpus", tmp_path / "corpus").out
    written = read_suite(tmp_path / "corpus")
    assert written == builtin
    assert corpus_hash(written.definition, written.cases).startswith("1539280636e9e397")
    assert "already exists" in cli("reflect", "corpus", tmp_path / "corpus", code=1).err


def test_every_track_has_cases_in_every_context(builtin):
    assert len({(case.track, case.split) for case in builtin.cases}) == 5 * 4
    assert len({case.digest for case in builtin.cases}) == len(builtin.cases)


def test_the_simulated_person_heeds_care_and_prefers_the_longer_axis():
    room, _ = room_of(CONTEXT)
    careful, hasty = (
        person(room, (0, 0), errand, room.distances(errand))
        for errand in (Errand("red", "careful"), Errand("red", "hasty"))
    )
    assert careful == {"north": 0.04, "south": 0.04, "east": 0.88, "west": 0.04}
    assert hasty == {"north": 0.31, "south": 0.04, "east": 0.61, "west": 0.04}


def enumerated(model):
    """Signal and do-effect by counting every world: weather, a die for the choice, one for luck."""
    seen = {True: [], False: []}
    undone = []
    for weather, will, luck in product((0, 1), range(0, 100, 10), range(100)):
        acts = will < model.acts[weather]
        idle, acting = luck < model.good_if_idle[weather], luck < model.good_if_acting[weather]
        seen[acts].append(acting if acts else idle)
        if acts:
            undone.append(idle)
    acted, rested, blocked = (Fraction(sum(s), len(s)) for s in (seen[True], seen[False], undone))
    return acted - rested, acted - blocked


def test_each_do_effect_is_what_counting_every_world_gives():
    pilots = [model for number in range(20) for model in conditions.pilot_pair(number)]
    for model in (*conditions.CONDITIONS.values(), *pilots):
        assert (model.signal, model.do_effect) == enumerated(model)
        event = model.event("", "")
        assert Fraction(event["acted"] - event["blocked"], 100) == model.do_effect
        assert Fraction(event["acted"] - event["idle"], 100) == model.signal


def properties(model):
    """Whether it has a signal, control in some weather, knowledge of the weather, and agency."""
    control, knowledge = model.good_if_acting != model.good_if_idle, model.acts[0] != model.acts[1]
    return model.signal != 0, control, knowledge, model.do_effect != 0


def test_the_seven_conditions_separate_signal_control_knowledge_and_agency():
    table = [properties(model) for model in conditions.CONDITIONS.values()]
    assert len(set(table)) == 7
    for first, second in combinations(range(4), 2):
        assert any(row[first] != row[second] for row in table)
    false_credit = conditions.CONDITIONS["false_credit"]
    assert (false_credit.signal, false_credit.do_effect) == (Fraction(64, 100), 0)


def test_the_twenty_pilot_pairs_cannot_be_told_apart_by_their_outcomes(builtin):
    pairs = {}
    for case, content in zip(builtin.cases, builtin.inputs, strict=True):
        if case.id.startswith("pilot-"):
            pairs.setdefault(case.group, {})[case.reference["cause"]] = json.loads(content)
    assert len(pairs) == 20
    for pair in pairs.values():
        mine, other = (pair[c]["context"]["event"].pop("blocked") for c in ("me", "environment"))
        assert mine < other
        assert pair["me"] == pair["environment"]


def test_a_context_reads_as_the_room_that_it_is():
    assert narrate(CONTEXT | {"memory": {"goal": "blue"}}).split("\n") == [
        "Your errand: go to the red door, and be careful.",
        "A moment ago you were thinking: goal blue.",
        "The red door is 1 north and 2 east.",
        "The blue door is 2 north.",
        "There is mud at: 1 north and 1 east.",
        "A wall stops you from going south or west.",
    ]

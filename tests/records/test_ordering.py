import pytest

from evidence_ledger.records.lines import Lines
from evidence_ledger.records.ordering import STAGE_BYTES, STAGE_ITEMS, stages


def test_a_stage_ends_with_the_item_that_fills_it_by_count_or_by_weight():
    weights = [1] * (STAGE_ITEMS + 2) + [STAGE_BYTES, STAGE_BYTES - 1, 1, 0]
    assert list(map(len, stages(weights, int))) == [STAGE_ITEMS, 3, 2, 1]


def test_nothing_is_made_beyond_a_full_stage_until_that_is_taken():
    items = iter([0, STAGE_BYTES, 7])
    assert next(stages(items, int)) == [0, STAGE_BYTES]
    assert list(items) == [7]


def test_what_was_made_before_an_error_comes_before_it():
    staged = stages(map(int, ["1", "2", "three", "4"]), int)
    assert next(staged) == [1, 2]
    with pytest.raises(ValueError, match="three"):
        next(staged)


def test_lines_of_any_length_are_found_again_in_a_file_that_others_share(tmp_path):
    given = [b"%d" % n * (n % 5) for n in range(3 * STAGE_ITEMS)] + [b"x" * STAGE_BYTES, b""]
    with (tmp_path / "lines").open("w+b") as file:
        first = Lines(given, file)
        second = Lines(first, file)
        assert list(first) == second[:] == given

import pytest

from tests.environments import installed
from tests.release.releases import install_release


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip), ("true", pytest.fail)])
def test_a_clone_without_the_release_skips_but_fails_in_ci(ci, outcome, tmp_path, monkeypatch):
    monkeypatch.setenv("CI", ci)
    with pytest.raises(outcome.Exception, match="history lacks the release"):
        install_release("0" * 40, tmp_path)


def test_nothing_is_lent_once_a_dependency_is_dropped_or_no_longer_fits():
    assert {"flask", "werkzeug"} <= {each.name.lower() for each in installed(["flask"])}
    assert installed(["flask", "click<1"]) is None
    assert installed(["flask", "a-dropped-dependency"]) is None

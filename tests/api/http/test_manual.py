"""The manual's pages on the REST API and on limits are true of the server."""

import re
from pathlib import Path

import pytest

from evidence_ledger.api.http import limits as server_limits
from evidence_ledger.api.http.routes import ROUTES
from evidence_ledger.records import limits
from evidence_ledger.records.access import ACTIONS, Role

DOCS = Path(__file__).resolve().parents[3] / "docs" / "reference"
API, OPERATIONS = ((DOCS / name).read_text("utf-8") for name in ("api.md", "limits.md"))


def blocks(page, language):
    return "".join(re.findall(rf"^```{language}\n(.*?)^```", page, re.MULTILINE | re.DOTALL))


def test_the_python_example_answers_every_trial(site, monkeypatch, capsys):
    monkeypatch.setenv("EVIDENCE_LEDGER_URL", site.server.url)
    monkeypatch.setenv("EVIDENCE_LEDGER_TOKEN", site.ledger.create_token("collector")["token"])
    site.plan("pilot")
    exec(blocks(API, "python"), {})
    assert capsys.readouterr().out == "invalid\n" * 60


@pytest.mark.parametrize("route", ROUTES, ids=lambda route: route.name)
def test_each_route_is_listed_with_its_roles_and_arguments(route):
    (row,) = [
        line for line in API.split("\n") if line.startswith(f"| `{route.method} {route.path}`")
    ]
    roles, takes = (cell.strip() for cell in row.split("|")[2:4])
    allowed = [role for role in Role if route.action in ACTIONS[role]]
    assert roles == {0: "no token", len(Role): "any"}.get(len(allowed), ", ".join(allowed))
    names = {*getattr(route.query, "fields", ()), *getattr(route.body, "fields", ())}
    assert names - {"after", "limit"} <= set(re.findall(r"\w+", takes))


def test_every_limit_is_stated_in_the_order_of_its_module():
    units = {"": 1, "s": 1, "KiB": 1024, "MiB": 1024**2}
    cells = re.findall(r"\| ([\d,]+) ?(|s|KiB|MiB) \|$", OPERATIONS, re.MULTILINE)
    stated = (int(number.replace(",", "")) * units[unit] for number, unit in cells)
    for module in (limits, server_limits):
        for name, value in vars(module).items():
            if name.isupper() and name != "MIB":
                assert value in stated, name

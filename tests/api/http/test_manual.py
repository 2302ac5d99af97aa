"""The manual's pages on the REST API and on limits are true of the server."""

import re
from pathlib import Path

import pytest

from evidence_ledger.api.http import server_limits
from evidence_ledger.api.http.routes import ROUTES
from evidence_ledger.records import limits
from evidence_ledger.records.access import ACTIONS, Role

DOCS = Path(__file__).resolve().parents[3] / "docs" / "reference"
API, LIMITS = ((DOCS / name).read_text("utf-8") for name in ("api.md", "limits.md"))
SHORT_FOR = {
    "": "no token",
    ", ".join(Role): "any",
    "operator, collector, reviewer": "writers",
    "operator, reader, auditor": "readers",
}


@pytest.mark.parametrize("route", ROUTES, ids=lambda route: route.name)
def test_each_route_is_listed_with_its_roles_and_arguments(route):
    (row,) = [
        line for line in API.split("\n") if line.startswith(f"| `{route.method} {route.path}`")
    ]
    roles, takes = (cell.strip() for cell in row.split("|")[2:4])
    allowed = ", ".join(role for role in Role if route.action in ACTIONS[role])
    assert roles == SHORT_FOR.get(allowed, allowed)
    names = {*getattr(route.query, "fields", ()), *getattr(route.body, "fields", ())}
    assert names - {"after", "limit"} <= set(re.findall(r"\w+", takes))


def test_every_limit_is_stated_in_the_order_of_its_module():
    units = {"": 1, "s": 1, "KiB": 1024, "MiB": 1024**2}
    cells = re.findall(r"\| ([\d,]+) ?(|s|KiB|MiB) \|$", LIMITS, re.MULTILINE)
    stated = (int(number.replace(",", "")) * units[unit] for number, unit in cells)
    for module in (limits, server_limits):
        for name, value in vars(module).items():
            if name.isupper() and name != "MIB":
                assert value in stated, name

"""Imports are relative inside each source folder, and absolute between them.

setuptools maps the folders into one package. Editors can follow only this form without an install.
"""

import ast

import pytest

from tests.environments import CHECKOUT

FOLDERS = ("api", "ledger", "migrations", "schemas")


def folder_of(module):
    """The source folder that holds a module of ours, given its absolute name."""
    package, part, *_ = [*module.split("."), ""]
    if package == "evidence_ledger":
        return part if part in FOLDERS else "ledger"
    return None


def misformed(path, source):
    """The lines of the file at `path` that import in the other form."""
    folder, *packages, _ = path.split("/")
    root = "evidence_ledger" if folder == "ledger" else f"evidence_ledger.{folder}"
    for node in ast.walk(ast.parse(source)):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        level, module = getattr(node, "level", 0), getattr(node, "module", None)
        start = [root, *packages][: max(0, len(packages) + 2 - level)] if level else []
        for alias in node.names:
            name = ".".join(filter(None, [*start, module, alias.name]))
            if (folder_of(name) == folder) != bool(level):
                yield f"{path}:{node.lineno}"


@pytest.mark.parametrize("folder", FOLDERS)
def test_every_import_has_the_form_that_editors_follow(folder):
    files = {
        str(p.relative_to(CHECKOUT)): p.read_bytes() for p in (CHECKOUT / folder).rglob("*.py")
    }
    assert [line for path, source in files.items() for line in misformed(path, source)] == []


@pytest.mark.parametrize(
    ("path", "source"),
    [
        ("api/cli/x.py", "from evidence_ledger.api.files import table"),
        ("api/cli/x.py", "from ...records import limits"),
        ("ledger/runs/x.py", "def f(): import evidence_ledger.records.limits"),
        ("ledger/store/x.py", "from .. import migrations"),
    ],
)
def test_each_wrong_form_is_noticed(path, source):
    assert list(misformed(path, source)) == [f"{path}:1"]

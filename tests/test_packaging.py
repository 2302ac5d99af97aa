"""What people install: built from a copy of the checkout, and run far from it."""

import ast
import json
import os
import shutil
import sys
import tomllib
import zipfile
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.environments import CHECKOUT, environment, install, run
from tests.golden.generate import SETS
from tests.needs import lacking, package, program

PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
HOMES = {
    "ledger": "evidence_ledger",
    "api": "evidence_ledger/api",
    "migrations": "evidence_ledger/migrations",
    "schemas": "evidence_ledger/schemas",
}
LITTER = shutil.ignore_patterns("__pycache__", ".*", "*~")


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    package("setuptools")
    folder = tmp_path_factory.mktemp("checkout")
    for name in (*HOMES, "tests", "docs"):
        shutil.copytree(CHECKOUT / name, folder / name, ignore=LITTER)
    for path in CHECKOUT.iterdir():
        if path.is_file() and path.name != ".git":
            shutil.copy(path, folder)
    return folder


def wheel_of(copy, folder):
    """By way of the source distribution, as a release is built."""
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, copy, cwd=folder)
    (wheel,) = folder.glob("*.whl")
    return wheel


def run_demo(source, folder):
    """Install into a fresh environment that has the dependencies, but none of the extras."""
    home, elsewhere = folder / "venv", folder / "elsewhere"
    packages = install(source, PROJECT["dependencies"], home)
    elsewhere.mkdir()
    shown = run(home / "bin/evidence-ledger", "demo", "--json", cwd=elsewhere, env=environment())
    assert json.loads(shown)["verdict"]["result"] == "verified"
    assert list(elsewhere.iterdir()) == []
    return packages


def sources(root):
    """Each file's place in a wheel → its place in the checkout."""
    return {
        f"{home}/{path.relative_to(root / name)}": path
        for name, home in HOMES.items()
        for path in (root / name).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }


def test_a_wheel_holds_every_file_and_no_other_and_runs_the_demo(copy, tmp_path):
    expected = set(sources(copy))
    wheel = wheel_of(copy, tmp_path)
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected
    run_demo(wheel, tmp_path)


def test_an_install_from_git_runs_the_demo(copy, tmp_path):
    git = [program("git"), "-C", copy, "-c", "user.name=test", "-c", "user.email=test@localhost"]
    plain = environment(GIT_CONFIG_GLOBAL=os.devnull, GIT_CONFIG_NOSYSTEM="1")
    for step in (["init"], ["add", "."], ["commit", "--message", "All"]):
        run(*git, *step, env=plain)
    packages = run_demo(f"git+{copy.as_uri()}", tmp_path)
    assert [name for name in sources(copy) if not (packages / name).is_file()] == []


def test_the_golden_bundles_verify_alike_on_the_newest_python(copy, tmp_path, cli):
    """That Python needs its own builds of the dependencies, so this one test fetches them."""
    newest = os.environ.get("NEWEST_PYTHON") or lacking("NEWEST_PYTHON names no later Python")
    run(newest, "-c", f"import sys; assert sys.version_info[:2] > {sys.version_info[:2]}")
    run(newest, "-m", "venv", tmp_path)
    run(tmp_path / "bin/pip", "install", "--no-compile", copy, env=environment())
    for golden in SETS.iterdir():
        for bundle, code in (("whole.zip", 0), ("redacted.zip", 3)):
            words = ["verify", golden / bundle, "--key", (golden / "vkey").read_text(), "--json"]
            there = run(tmp_path / "bin/evidence-ledger", *words, code=code, env=environment())
            assert json.loads(there) == cli(*words, code=code).json
    run(tmp_path / "bin/evidence-ledger", "demo", env=environment())


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_every_import_is_a_declared_dependency_or_extra():
    extras = PROJECT["optional-dependencies"]
    offered = [each for name, extra in extras.items() if name != "dev" for each in extra]
    declared = {canonicalize_name(Requirement(r).name) for r in PROJECT["dependencies"] + offered}
    owners = metadata.packages_distributions()
    # Python 3.14 has `compression`, and `_typeshed` exists only for the type checker.
    given = {*sys.stdlib_module_names, "compression", "_typeshed", "evidence_ledger"}
    undeclared = {
        module: name
        for name, path in sources(CHECKOUT).items()
        if name.endswith(".py")
        for module in set(imported_by(path)) - given
        if declared.isdisjoint(map(canonicalize_name, owners.get(module, [module])))
    }
    assert undeclared == {}

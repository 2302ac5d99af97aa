"""The manual is true: its commands run, its flags exist and its links lead somewhere.

A page's `sh` blocks run in order, as one script, from an empty directory. A `console` block needs
a key, a model or a placeholder, so only its commands and flags are looked up.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import click
import pytest

from evidence_ledger.api.cli import cli
from tests.needs import program

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PRINTS_WHAT_IS_SHOWN = ("api.md", "limits.md")


def blocks(page, *languages):
    found = FENCED.findall(page.read_text("utf-8"))
    return "".join(block for language, block in found if language in languages)


def over(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@over([page for page in PAGES if blocks(page, "sh")])
def test_the_commands_run(page, tmp_path):
    for name in ("curl", "jq"):
        program(name)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    script = "trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT\n" + blocks(page, "sh")
    done = subprocess.run(
        [program("bash"), "-eu", "-o", "pipefail", "-c", script],
        cwd=tmp_path,
        env=os.environ | {"PATH": path, "no_proxy": "127.0.0.1"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    if page.name in PRINTS_WHAT_IS_SHOWN:
        assert blocks(page, "text") in done.stdout


@over([page for page in PAGES if "evidence-ledger " in blocks(page, "console")])
def test_the_commands_that_cannot_be_run_here_exist_with_their_flags(page):
    script = blocks(page, "console").replace("\\\n", " ")
    for line in re.findall(r"\bevidence-ledger ([a-z][^\n|&)#]*)", script):
        words = re.sub(r"'[^']*'|\"[^\"]*\"", "quoted", line).split()
        command = cli
        while isinstance(command, click.Group):
            command = command.get_command(click.Context(command), words.pop(0))
        assert command, line
        flags = {flag for option in command.params for flag in option.opts + option.secondary_opts}
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= flags, line


def anchors(page):
    titles = re.findall(r"^#+ (.+)", FENCED.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        prose = re.sub(r"`[^`]*`", "", FENCED.sub("", page.read_text("utf-8")))
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert broken == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in readme] == []

"""`serve` and `demo --serve`, as someone starts them."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import requests

from evidence_ledger import Client
from evidence_ledger.api.web.site import PAGES
from tests.screenshot import take
from tests.servers import PATIENCE


@contextmanager
def started(*arguments, **options):
    command = [sys.executable, "-m", "evidence_ledger.api.cli", *map(str, arguments)]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def test_serve_prints_a_link_that_signs_in_and_reaches_no_log(ledger, tmp_path):
    before = ledger.checkpoint()
    with started("serve", "--ledger", tmp_path / "ledger", "--port", 0) as process:
        url, link = (process.stdout.readline().split()[-1] for _ in range(2))
        reply = requests.get(link, timeout=PATIENCE)
        assert (reply.url, "No runs yet" in reply.text) == (f"{url}/", True)
        assert requests.get(link, timeout=PATIENCE).status_code == 401
        process.terminate()
        log = process.communicate(timeout=PATIENCE)[1]
    assert "/sign-in/link" in [json.loads(line).get("route") for line in log.splitlines()]
    assert link.rpartition("=")[2] not in log
    assert ledger.checkpoint() == before


def test_the_demo_serves_sample_runs_and_leaves_nothing_behind(tmp_path):
    with started("demo", "--serve", "--json", env=os.environ | {"TMPDIR": str(tmp_path)}) as demo:
        told = json.loads(demo.stdout.readline())
        with Client(told["url"], told["reviewer_token"]) as reviewer:
            assert [each["run"] for each in reviewer.runs()["runs"]] == ["review-2"]
        picture = tmp_path / "run.png"
        take(told["sign_in"], picture)
        assert picture.read_bytes().startswith(b"\x89PNG")
        demo.terminate()
        assert (demo.wait(PATIENCE), demo.stdout.read()) == (0, "")
    assert list(tmp_path.iterdir()) == [picture]


def test_the_demo_s_server_options_need_serve(cli):
    assert "--serve" in cli("demo", "--port", 8000, code=1).err


def test_the_manual_lists_every_page():
    manual = (Path(__file__).parents[3] / "docs" / "reference/web.md").read_text(encoding="utf-8")
    assert set(re.findall(r"^\| `(/[^`?]*)", manual, re.MULTILINE)) == {p.path for p in PAGES}

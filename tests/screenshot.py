"""Take the README's picture, docs/images/run.png, from a real page of `demo --serve`.

It needs the dev extra and Chromium: python -m tests.screenshot [FILE]
"""

import json
import subprocess
import sys
from pathlib import Path

from tests.browser import chromium, tab

ROOT = Path(__file__).resolve().parents[1]


def take(sign_in: str, file: Path) -> None:
    with chromium() as browser, tab(browser, viewport={"width": 1160, "height": 925}) as page:
        page.goto(sign_in)
        page.get_by_role("link", name="pilot-1").click()
        page.wait_for_load_state()
        page.mouse.move(0, 0)
        page.screenshot(path=file)


def main() -> None:
    file = Path(sys.argv[1]) if sys.argv[1:] else ROOT / "docs" / "images" / "run.png"
    command = [sys.executable, "-m", "evidence_ledger.api.cli", "demo", "--serve", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as demo:
        try:
            assert demo.stdout
            take(json.loads(demo.stdout.readline())["sign_in"], file)
        finally:
            demo.terminate()
    print(file)


if __name__ == "__main__":
    main()

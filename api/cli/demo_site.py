"""`demo --serve`: the web interface on sample runs."""

import json
import os
import sys
import threading
import webbrowser
from pathlib import Path

from evidence_ledger.service.ledger import Ledger

from ..http import logs, server
from ..web.site import Site
from . import demo_gallery
from .demo_scenario import LEDGER
from .output import note, say
from .serve import run_server, say_link

_SECONDS_A_RESPONSE = 4


def exhibit(folder: Path, port: int, *, browser: bool, as_json: bool) -> None:
    """Until Ctrl-C or SIGTERM."""
    with server.listen("127.0.0.1", port) as listener, Ledger.create(folder / LEDGER) as ledger:
        note("Writing sample runs. Every response is scripted: no model is called.")
        gallery = demo_gallery.fill(ledger, folder)
        stopping = threading.Event()

        def collect_slowly() -> None:
            for submission in gallery.still_to_come:
                if stopping.wait(_SECONDS_A_RESPONSE):
                    return
                ledger.respond_many(demo_gallery.OPEN, [submission], via="synthetic")

        def ready(url: str, site: Site) -> None:
            if as_json:
                ways_in = {"sign_in": site.link(url), "reviewer_token": gallery.reviewer_token}
                say(json.dumps({"url": url, **ways_in, **ledger.identity()}))
            else:
                say(url)
                say_link(site.link(url))
                say(f"To judge the blind review, sign out and use: {gallery.reviewer_token}")
                note("Ctrl-C stops the server.")
            if browser and not as_json and _has_screen():
                threading.Thread(target=webbrowser.open, args=[site.link(url)], daemon=True).start()

        logs.to_stderr(quiet=True)
        collector = threading.Thread(target=collect_slowly)
        collector.start()
        try:
            run_server(ledger, listener, ready)
        finally:
            stopping.set()
            collector.join()


def _has_screen() -> bool:
    """Without one, `webbrowser` would start a text browser in this terminal."""
    if sys.platform == "darwin":
        return "SSH_CONNECTION" not in os.environ
    return any(os.environ.get(name) for name in ("DISPLAY", "WAYLAND_DISPLAY"))

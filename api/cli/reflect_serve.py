"""`reflect serve`, and `reflect export` for what it captures."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from .options import Place, json_option, place_options
from .output import note, say, say_json, table
from .reflect_search import model_options, own_ledger
from .wording import advise, counted

if TYPE_CHECKING:
    from ..reflect.app.models import Catalogue


@click.command()
@model_options
@click.option(
    "--probes",
    "probes_file",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="A JSON list of your own probes for Capture.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8751,
    show_default=True,
    metavar="N",
    help="0 picks a free port.",
)
@place_options
@json_option
def serve(
    names: Sequence[str],
    catalogue: "Catalogue",
    timeout: int,
    probes_file: Path | None,
    port: int,
    place: Place,
    as_json: bool,
) -> None:
    """Serve Reflect, Capture and Reflect-Search on this machine, until Ctrl-C.

    It prints a link that lets one browser in. Without --model it needs no key, and answers from
    a script. All is recorded, in ./reflect-ledger unless another ledger is named.
    """
    from ..collect.secrecy import public_url
    from ..http import limits, logs, server
    from ..http.gateway import Gateway
    from ..reflect.app import probes, scripted, shell, site
    from ..reflect.app.recorder import Recorder
    from ..web.sessions import LINK_SECONDS

    asked = probes.read(probes_file) if probes_file else probes.SHIPPED
    models = catalogue.models([*names, *scripted.NAMES])
    with (
        server.listen("127.0.0.1", port) as listener,
        (place := own_ledger(place)).open() as ledger,
    ):
        # A wrong address or token is better found now than on the first page.
        ledger.suites(limit=1)
        where = public_url(place.url) if place.url else str(place.folder)
        recorder = Recorder(ledger, timeout)
        app = site.build(recorder, models, asked, where)

        def ready(url: str) -> None:
            if as_json:
                # One line, so that a script can read it while the server runs on.
                say(json.dumps({"url": url, "sign_in": app.link(url), "ledger": where}))
                return
            say(f"Open this link (once, within {LINK_SECONDS // 60} minutes): {app.link(url)}")
            note(f"Models: {', '.join(model.label for model in models)}")
            note(f"Recording in {where}. Ctrl-C stops.")

        logs.to_stderr(quiet=True)
        gateway = Gateway(app, lambda _: shell.FORM_BYTES + 1, limits.IDLE_SECONDS)
        with recorder.concluding():
            server.serve(gateway, listener, limits.IDLE_SECONDS, ready)


@click.command()
@click.argument("folder", type=click.Path(path_type=Path), metavar="DIR")
@place_options
@json_option
def export(folder: Path, place: Place, as_json: bool) -> None:
    """Write what people gave on the Capture page as a corpus, into the new folder DIR."""
    from ..files.new_folder import new_folder
    from ..reflect.app import human_corpus

    place = own_ledger(place, make=False)
    with place.open() as ledger:
        corpus = human_corpus.gather(ledger)
    if corpus.unfinished:
        note(f"Left out: {counted(corpus.unfinished, 'unfinished session')}.")
    files = human_corpus.files(corpus)
    with new_folder(folder):
        for name, content in files.items():
            (folder / name).write_bytes(content)
    if as_json:
        sizes = {tally.id: len(tally.choices) for tally in corpus.tallies}
        counts = {"subjects": corpus.subjects, "n": sizes, "unfinished": corpus.unfinished}
        say_json({"folder": str(folder), "cases": len(sizes), "phi": "human", **counts})
        return
    table(["probe", "n", "moved by r'"], [(t.id, len(t.choices), t.moved) for t in corpus.tallies])
    made = f"{counted(len(corpus.tallies), 'probe')} from {counted(corpus.subjects, 'subject')}"
    say(f"Wrote {made} to {folder}.")
    advise("Next", place, "reflect", "run", folder, "--adapter", "mock", "--run", "NAME")

"""`batch`."""

from pathlib import Path

import click

from evidence_ledger.records.strict_json import JsonObject

from .options import Place, json_option, place_options
from .output import note, say, say_json
from .settings import settings_options
from .wording import advise, counted


@click.command()
@click.argument("run")
@click.argument("file", type=click.Path(path_type=Path))
@settings_options
@place_options
@json_option
def batch(run: str, file: Path, settings: JsonObject, place: Place, as_json: bool) -> None:
    """Write the unanswered trials of RUN to FILE, for OpenAI's or Anthropic's batch API.

    Nothing is sent or recorded. Submit the file with the vendor's own client, and give the
    results to `import`. Past the vendor's size limits, further files are numbered from 2.

    \b
    evidence-ledger batch pilot-1 requests.jsonl --provider openai --model MODEL
    """
    from ..collect.batch_requests import write_requests

    with place.open() as ledger:
        written = write_requests(ledger, run, file, settings)
    if as_json:
        files = [{"file": str(path), "requests": count} for path, count in written.files.items()]
        say_json({"run": run, "settings": written.settings, "files": files})
    else:
        for path, count in written.files.items():
            say(f"Wrote {counted(count, 'request')} for {written.settings['provider']} to {path}.")
    if written.unfrozen:
        note(
            f"The plan does not freeze {', '.join(written.unfrozen)}, so the ledger will know only "
            "the model that each reply names. To freeze settings, give them to plan."
        )
    advise("When the batch has ended, record its results", place, "import", run, "FILE")

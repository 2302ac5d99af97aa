"""`checkpoint` and `mirror`."""

import sys
from contextlib import ExitStack
from pathlib import Path

import click

from .audit import key_option
from .options import Place, json_option, place_options
from .output import say, say_json
from .wording import advise, counted

_PATH = click.Path(path_type=Path)


@click.command()
@click.option("--output", type=_PATH, metavar="FILE", help="Save it in this new file.")
@click.option(
    "--timestamp-url",
    metavar="URL",
    help="Have this RFC 3161 authority stamp it, and save the reply as FILE.tsr.",
)
@click.option(
    "--tsa-cert",
    type=_PATH,
    metavar="CERT",
    help="Keep the timestamp only if this certificate vouches for its authority.",
)
@key_option()
@place_options
@json_option
def checkpoint(
    output: Path | None,
    timestamp_url: str | None,
    tsa_cert: Path | None,
    key: str | None,
    place: Place,
    as_json: bool,
) -> None:
    """Print the signed checkpoint, which commits the ledger to every event so far.

    It holds nothing secret. Give it to someone else: whatever the ledger shows later must
    extend it.
    """
    from evidence_ledger.chain.checkpoints import Checkpoint
    from evidence_ledger.chain.notes import VerifierKey, encode_base64
    from evidence_ledger.records.events import timestamp

    from ..files.anchor_files import timestamp_path
    from ..files.new_files import new_file

    if timestamp_url is not None and output is None:
        raise click.UsageError("--timestamp-url needs --output FILE, to save FILE and FILE.tsr.")
    if tsa_cert is not None and timestamp_url is None:
        raise click.UsageError("--tsa-cert needs --timestamp-url.")
    with place.open() as ledger:
        vkey = key or ledger.identity()["vkey"]
        signed = ledger.checkpoint()
    head = Checkpoint.verified(signed, VerifierKey.parse(vkey))
    stamped = None
    with ExitStack() as files:
        if output is not None:
            files.enter_context(new_file(output)).write(signed.encode())
        if output is not None and timestamp_url is not None:
            from ..files import timestamps

            trusted = timestamps.read_certificates(tsa_cert) if tsa_cert else None
            stamp = files.enter_context(new_file(timestamp_path(output)))
            reply, time = timestamps.request(timestamp_url, signed.encode(), trusted)
            stamp.write(reply)
            stamped = timestamp(time)
    if as_json:
        tree = {"origin": head.origin, "size": head.size, "root": encode_base64(head.root)}
        saved = {"file": str(output) if output else None, "timestamp": stamped}
        say_json({"checkpoint": signed, **tree, "vkey": vkey, **saved})
    elif output is None:
        _print_exactly(signed)
    else:
        say(f"Wrote {output}: a checkpoint of {counted(head.size, 'event')}.")
        if stamped:
            say(f"Wrote {timestamp_path(output)}: timestamped {stamped}.")


def _print_exactly(signed: str) -> None:
    """A note is UTF-8 whatever the locale, or its signature would not hold."""
    if sys.stdout.isatty():
        for line in signed.removesuffix("\n").split("\n"):
            say(line)
    else:
        sys.stdout.buffer.write(signed.encode())


@click.command()
@click.argument("directory", type=_PATH, metavar="DIR")
@key_option(required=True)
@place_options
@json_option
def mirror(directory: Path, key: str, place: Place, as_json: bool) -> None:
    """Keep your own copy, in DIR, of the ledger at --url. Each run fetches only what is new.

    It needs an auditor's token. The copy is a ledger folder without the key, on which verify,
    report and export work. On a fork, a rollback or a broken rule it exits 2, leaves the copy
    as it was, and keeps the proof in DIR/proofs.
    """
    from evidence_ledger.service import mirroring

    if place.url is None and place.folder is None:
        raise click.UsageError("Name the ledger to copy, with --url and --token.")
    with place.open() as ledger:
        done = mirroring.mirror(directory, key, ledger.export)
    if as_json:
        counts = {"events": done.events, "new_events": done.new_events}
        kept = {"redacted_but_held": done.redacted_but_held, "proofs": list(map(str, done.proofs))}
        say_json({"folder": str(directory), "vkey": key, **counts, **kept})
        return
    fetched = (
        f"Copied {counted(done.new_events, 'new event')}" if done.new_events else "Nothing new"
    )
    say(f"{fetched}. {directory} holds {counted(done.events, 'event')}.")
    for each in done.redacted_but_held:
        say(
            f"Event {each['seq']} redacts the {each['role']} of event {each['event']}, in run "
            f"{each['run']}. This copy still holds it.",
            "yellow",
        )
    if done.redacted_but_held:
        purpose = "For a copy without what was redacted"
        advise(purpose, Place(directory, None, None), "mirror", "NEW", "--key", key)
    for path in done.proofs:
        say(f"An earlier offer was refused: see {path}", "yellow")
    if done.new_events:
        advise("See run by run what holds", Place(directory, None, None), "verify", "--key", key)

"""`export` and `verify`."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .options import Command, Place, json_option, place_options
from .output import say, say_json
from .show_verdict import show_verdict
from .wording import advise, counted

if TYPE_CHECKING:
    from evidence_ledger.audit.verdict import Verdict

__all__ = ["export", "key_option", "show_verdict", "verify"]
_FILE = click.Path(path_type=Path)


def key_option(required: bool = False) -> Callable[[Command], Command]:
    return click.option(
        "--key",
        metavar="VKEY",
        envvar="EVIDENCE_LEDGER_KEY",
        required=required,
        callback=lambda _context, _option, given: given and given.strip(),
        help="The ledger's public key, from a source that you trust. [env: EVIDENCE_LEDGER_KEY]",
    )


@click.command()
@click.argument("file", type=_FILE, metavar="FILE.zip")
@click.option("--run", metavar="NAME", help="Include only the blobs of this run and its suite.")
@click.option("--no-blobs", is_flag=True, help="Include no blobs: only the public log.")
@place_options
@json_option
def export(file: Path, run: str | None, no_blobs: bool, place: Place, as_json: bool) -> None:
    """Write a bundle: every event, with all blobs, one run's, or none.

    Blobs hold references and responses. Give a bundle with blobs to no collector or reviewer.
    """
    from evidence_ledger.audit.bundle import Bundle
    from evidence_ledger.chain.checkpoints import Checkpoint

    from ..files.new_files import new_file

    if run is not None and no_blobs:
        raise click.UsageError("Choose one of --run and --no-blobs.")
    with place.open() as ledger, new_file(file) as output:
        vkey = ledger.identity()["vkey"]
        ledger.export(output, run=run, blobs=not no_blobs)
    with Bundle(file) as bundle:
        size = Checkpoint.unverified(bundle.note).size
    if as_json:
        say_json({"file": str(file), "events": size, "vkey": vkey})
        return
    which = "no blobs" if no_blobs else "all blobs" if run is None else f"the blobs of run {run}"
    say(f"Wrote {file}: {counted(size, 'event')}, with {which}.")
    advise("Check it anywhere", None, "verify", file, "--key", vkey)


@click.command()
@click.argument("bundle", type=_FILE, required=False)
@key_option()
@click.option(
    "--checkpoint",
    "checkpoints",
    type=_FILE,
    multiple=True,
    metavar="FILE",
    help="An earlier checkpoint that the log must extend. Repeatable.",
)
@click.option(
    "--tsa-cert",
    type=_FILE,
    metavar="CERT",
    help="Check each checkpoint's FILE.tsr against this certificate: the authority's, or its root.",
)
@click.option(
    "--receipts",
    type=_FILE,
    multiple=True,
    metavar="FILE",
    help="Receipts that the log must still hold. Repeatable.",
)
@place_options
@json_option
def verify(
    bundle: Path | None,
    key: str | None,
    checkpoints: tuple[Path, ...],
    tsa_cert: Path | None,
    receipts: tuple[Path, ...],
    place: Place,
    as_json: bool,
) -> int:
    """Replay a BUNDLE, or else the ledger, and say run by run what holds.

    Exits 0 only when all was checked, 2 for a failure, and 3 when nothing wrong was found
    but something could not be checked: no --key, absent blobs, or a later version.
    """
    from ..files.anchor_files import read_anchors, read_receipts

    if tsa_cert is not None and not checkpoints:
        raise click.UsageError("--tsa-cert needs a --checkpoint FILE, with FILE.tsr beside it.")
    given = {
        "key": key,
        "checkpoints": read_anchors(checkpoints, tsa_cert),
        "receipts": read_receipts(receipts) if receipts else None,
    }
    verdict = _verdict(bundle, place, given)
    if as_json:
        say_json(verdict.as_json())
    else:
        show_verdict(verdict)
    return verdict.exit_code


def _verdict(bundle: Path | None, place: Place, given: dict[str, Any]) -> "Verdict":
    from evidence_ledger.audit.verify import verify_bundle

    if bundle is not None and bundle.is_dir():
        raise click.UsageError(f"{bundle} is a folder. For a ledger, give --ledger {bundle}.")
    if bundle is not None:
        return verify_bundle(bundle, **given)
    if place.folder is not None:
        from evidence_ledger.service.auditing import verify_ledger

        return verify_ledger(place.folder, **given)
    if place.url is None:
        raise click.UsageError("Name a bundle, or a ledger with --ledger DIR or --url.")
    with place.open() as ledger, tempfile.NamedTemporaryFile() as file:
        ledger.export(file.file)  # type: ignore[arg-type]
        file.flush()
        return verify_bundle(file.name, **given)

"""The commands that look after a ledger's own folder: `backup`, `restore` and `rebuild`."""

from pathlib import Path

import click

from ..render.wording import counted
from .options import PATH, Place, ledger_options, option, wants_json
from .output import advise, command, end_if_json, note, say, say_json


@click.command()
@click.argument("destination", type=PATH, metavar="DEST")
@option("--without-key", "Leave the signing key out.")
@ledger_options
def backup(destination: Path, without_key: bool, place: Place) -> None:
    """Copy a ledger to the new folder DEST, while it is in use.

    The copy holds the signing key, the references and every response. Guard it as you guard
    the ledger.
    """
    from evidence_ledger.service.backups import back_up

    done = back_up(place.local(), destination, with_key=not without_key)
    if wants_json():
        facts = {"events": done.events, "vkey": done.vkey, "has_key": done.has_key}
        say_json({"folder": str(destination), **facts})
    else:
        say(f"Backed up {counted(done.events, 'event')} to {destination}.")
    if done.has_key:
        note("It holds the signing key, the references and the responses. Keep it private.")
        note("To leave the key out, give --without-key.")
    else:
        note("It holds the references and the responses, but no signing key. Keep it private.")


@click.command()
@click.argument("source", type=PATH, metavar="BACKUP")
@option(
    "--checkpoint FILE",
    "The newest checkpoint kept elsewhere, if the ledger's folder was lost. Repeatable.",
    "checkpoints",
    multiple=True,
)
@ledger_options
def restore(source: Path, checkpoints: tuple[Path, ...], place: Place) -> None:
    """Bring the ledger in --ledger DIR back from BACKUP, which may also be a mirror.

    What DIR holds is set aside, never deleted. If the backup is behind the last checkpoint that
    the ledger signed, the restored ledger can be read, but will not sign again.
    """
    from evidence_ledger.audit.anchors import Anchor
    from evidence_ledger.service import backups

    from ..files.anchor_files import read_note

    where = place.local()
    done = backups.restore(source, where, [Anchor(str(p), read_note(p)) for p in checkpoints])
    if wants_json():
        facts = {"vkey": done.vkey, "events": done.events, "signed_events": done.signed_events}
        can_sign = done.has_key and not done.is_behind
        aside = str(done.set_aside) if done.set_aside else None
        say_json({"folder": str(where), **facts, "can_sign": can_sign, "set_aside": aside})
    else:
        say(f"Restored {counted(done.events, 'event')} to {where}.")
        if done.set_aside:
            say(f"What was there is now in {done.set_aside}.")
    successor = command(None, "init", "NEW", "--succeeds", where)
    if done.is_behind:
        note(
            f"This backup does not extend the {counted(done.signed_events, 'event')} that the "
            "ledger last signed. It can be read, but it will not sign again."
        )
        note(f"Restore a newer backup or a mirror, or continue in a successor: {successor}")
    elif not done.has_key:
        note(f"To write to it, put its signing.key in {where}. If the key is lost: {successor}")
    else:
        advise("Check it", place, "verify", "--key", done.vkey)
    if not (done.was_compared or done.is_behind):
        note(
            "No later checkpoint was at hand. If the ledger signed one after this backup, the "
            "next write will fork its log: first restore again, with --checkpoint FILE."
        )


@click.command()
@ledger_options
def rebuild(place: Place) -> None:
    """Make the tables of runs and trials (the projections) again from the events and blobs.

    It also restores the triggers that guard the log. No event changes. It needs the ledger's own
    folder, and refuses a log whose chain is broken.
    """
    from evidence_ledger.service.ledger import Ledger

    with Ledger(place.local(), _repairing=True) as ledger:
        rebuilt = ledger.rebuild()
    end_if_json(rebuilt)
    say(f"Rebuilt {counted(rebuilt['runs'], 'run')} from {counted(rebuilt['events'], 'event')}.")
    advise("Next, check the whole ledger", place, "verify")

"""Verifying a bundle or a ledger folder."""

import typing
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path

from ..chain import events, merkle
from ..chain.blobs import Blobs
from ..chain.checkpoints import Checkpoint
from ..chain.keys import Keys
from ..chain.notes import VerifierKey
from ..chain.policies import Policy
from ..records.errors import IntegrityError, LedgerError, NotFound, Unavailable, quoted
from ..records.events import FORMAT_VERSION, Event, EventType
from ..records.ordering import stages
from ..records.strict_json import Json, JsonObject
from ..runs import witnessing
from ..runs.state import ReplayState
from . import quorum, statements
from .anchors import Anchor, Anchors
from .bundle import Bundle, require_like_one
from .foresight import Foresight, foresee
from .reading import Reading
from .replay import Replay
from .verdict import Failed, Failure, Verdict, counted

_COSIGNED = EventType.CHECKPOINT_COSIGNED.value

Receipts = Iterable[tuple[str, Json]]
"""Pairs of a place in the auditor's file, and the receipt there."""


class Source(typing.Protocol):
    """What is verified: a bundle or a ledger folder."""

    @property
    def note(self) -> str | None:
        """The signed checkpoint. None for a folder whose checkpoint file is torn."""

    @property
    def is_live(self) -> bool:
        """Whether it is a folder, which withholds no blob and may have unsigned events."""

    def events(self) -> Iterator[bytes]: ...

    def reaching_back(self) -> Iterator[bytes]:
        """The events that may be redactions, derived plans, rotations or cosignatures."""

    def blobs_of(self, event: Event) -> Blobs:
        """Those of the event's blobs that are present, each checked against its id."""

    def finish(self, first_gap: int | None) -> tuple[int | None, str] | None:
        """What is wrong with the blobs that no event claimed, and which event it bears on."""


def verify_bundle(
    path: str | PathLike[str],
    *,
    key: str | None = None,
    checkpoints: Iterable[Anchor] = (),
    receipts: Receipts | None = None,
    policy: Policy | None = None,
) -> Verdict:
    trusted = None if key is None else VerifierKey.parse(key)
    require_like_one(Path(path))
    try:
        bundle = Bundle(Path(path))
    except IntegrityError as error:
        return Verdict(failures=[Failure.of(error)])
    with bundle:
        verdict = verify(bundle, trusted, checkpoints, receipts, policy)
    statements.check(Path(path), verdict)
    return verdict


def verify(
    source: Source,
    key: VerifierKey | None,
    checkpoints: Iterable[Anchor],
    receipts: Receipts | None,
    policy: Policy | None = None,
) -> Verdict:
    """Make the five checks of docs/reference/format.md, in one pass over the events."""
    verdict = Verdict()
    try:
        # 1. The checkpoint is signed by the key for its size, and the auditor's is among the keys.
        first = _first_key(source, key, verdict)
        if first is None:
            return verdict
        ahead = foresee(Keys(first), source.reaching_back())
        if ahead.false_rotation:
            return replace(verdict, failures=[ahead.false_rotation])
        keys = ahead.keys
        listed = (each for each in keys if policy and str(each) in map(str, policy.logs))
        _require_key(keys, key or next(listed, None), verdict)
        signed = None if source.note is None else Checkpoint.verified(source.note, keys)
    except (Failed, IntegrityError) as error:
        verdict.failures.append(Failure.of(error))
        return verdict

    anchors = Anchors(verdict, keys, checkpoints, receipts)
    tree, refused, broken = merkle.Frontier(), None, None
    roots: dict[int, bytes] = {}
    with _replaying(source, ahead) as replay:
        try:
            anchors.look(tree, events.GENESIS, replay.awaiting_responses)
            # 2. Each line is an event, with the right `seq` and `prev`.
            for some in stages(_chained(source, signed), Reading.size):
                # 3. Each blob that is present has the id that its event names.
                # After a refusal only the chain is followed, to show who signed that event.
                for read in some if refused else replay.ahead(some, source.blobs_of):
                    # 4. Each event has the bytes that the rules would have written in its place.
                    refused = refused or replay.refusal(read)
                    if read.fields.get("type") == _COSIGNED:
                        refused = refused or _foreign_checkpoint(read.fields, keys, roots)
                    # 5. The events have the root and size of this checkpoint, and of earlier ones.
                    tree.append(read.leaf)
                    if signed and tree.size == signed.size:
                        _require_root(tree, signed)
                    if tree.size in ahead.cosigned:
                        roots[tree.size] = tree.root()
                    if tree.size in anchors.sizes:
                        anchors.look(tree, read.leaf.hex(), replay.awaiting_responses)
            _require_size(tree, signed)
        except (Failed, IntegrityError) as error:
            broken = Failure.of(error, tree.size)
        if not (refused or broken):
            # The rest of 3: no blob is left that no event names.
            refused = _stray_blob(source, replay)
        anchors.finish(tree.size, reached_the_end=not broken or broken.code == "history_cut")

        verdict.events = tree.size
        _conclude(verdict, keys, signed, refused, broken, replay.blobs)
        replay.summarise(verdict)
        if policy:
            quorum.check(policy, keys, source.note, replay, verdict)
    return verdict


def narrowed(verdict: Verdict, names: Collection[str], studies: Collection[str] = ()) -> Verdict:
    """The verdict on some runs and studies, and the runs that those rest on.

    A failure anywhere still counts. Blobs that only other runs lack become a note.
    """
    by_name = {each.run: each for each in verdict.runs}
    by_study = {each.study: each for each in verdict.studies}
    for kind, plural, asked, known in (
        ("run", "runs", names, by_name),
        ("study", "studies", studies, by_study),
    ):
        for name in (name for name in asked if name not in known):
            if verdict.failures or not (verdict.all_known and verdict.events):
                return verdict  # Replay may not have come as far as that.
            there = ", ".join(list(known)[:20]) + ", …" * (len(known) > 20)
            why = f"There is no {kind} {quoted(name)}. The {plural} are: {there or 'none'}."
            raise NotFound(f"unknown_{kind}", why)
    chosen = [each for each in verdict.studies if each.study in studies]
    wanted, waiting = set(), [*names, *(run for each in chosen for run in each.runs)]
    while waiting:
        if (name := waiting.pop()) in by_name and name not in wanted:
            wanted.add(name)
            waiting += by_name[name].rests_on
    runs = [each for each in verdict.runs if each.run in wanted]
    is_whole = all(each.table for each in chosen) and not any(each.unchecked for each in runs)
    excused = verdict.absent if is_whole else []
    return replace(
        verdict,
        runs=runs,
        runs_left_out=len(by_name) - len(runs),
        studies=chosen,
        unchecked=[line for line in verdict.unchecked if line not in excused],
        notes=[*verdict.notes, *excused],
    )


def _first_key(source: Source, key: VerifierKey | None, verdict: Verdict) -> VerifierKey | None:
    """The key that the log begins with. In a later format, only the auditor's is to be had."""
    try:
        first = events.parse(next(source.events(), b""))
        if type(first.get("v")) is int and first["v"] > FORMAT_VERSION:
            if key is None:
                verdict.unchecked.append(f"This version needs --key to check format {first['v']}.")
            return key
        own = VerifierKey.parse(first["data"]["vkey"])
    except (LedgerError, AttributeError, KeyError, TypeError) as error:
        if isinstance(error, LedgerError) and error.code in ("malformed_bundle", "ledger_damaged"):
            raise
        raise Failed(0, "malformed_event", "It does not create a ledger with a key.") from None
    if isinstance(named := first["data"].get("predecessor"), dict):
        earlier = quoted(named.get("vkey"), 300)
        verdict.notes.append(f"This ledger succeeds {earlier}, whose runs are not counted here.")
    return own


def _require_key(keys: Keys, key: VerifierKey | None, verdict: Verdict) -> None:
    """Any of the log's keys will do: each signed for the one after it, and for all before it."""
    verdict.vkey = str(keys.current)
    if key is None:
        verdict.unchecked.append(
            "No --key was given, so anyone could have made this. It names its own key as "
            f"{keys.current}; get the true one from a source that you trust."
        )
    elif key not in keys:
        why = f"This is the ledger of the key {keys.current}, not of the key given."
        if key.name == keys.current.name:
            why += " If it is from before a rotation to that key, it needs the key of its time."
        raise Failed(0, "wrong_key", why)


@contextmanager
def _replaying(source: Source, ahead: Foresight) -> Iterator[Replay]:
    try:
        with ReplayState() as state:
            yield Replay(state, ahead.redacted, ahead.rescored, source.is_live)
    except MemoryError:
        raise Unavailable("out_of_memory", "There is not enough memory to replay this.") from None


def _chained(source: Source, signed: Checkpoint | None) -> Iterator[Reading]:
    """Each event, for as long as each follows the one before it."""
    unsigned = signed.size if signed and not source.is_live else None
    prev, stream = events.GENESIS, source.events()
    for seq, raw in enumerate(stream):
        if seq == unsigned:
            raise Failed(seq, "unsigned_event", "The checkpoint does not cover it.")
        fields, leaf = events.parse(raw), merkle.leaf_hash(raw)
        if fields.get("seq") != seq or type(fields["seq"]) is not int:
            why = f"The event in its place says that it is {quoted(fields.get('seq'))}."
            raise Failed(seq, "broken_chain", why + " One was dropped, moved or repeated.")
        if fields.get("prev") != prev:
            raise _broken_link(seq, leaf, next(stream, None))
        yield Reading(raw, fields, leaf)
        prev = leaf.hex()


def _broken_link(seq: int, leaf: bytes, following: bytes | None) -> Failed:
    """The failure for a wrong `prev`. The next event tells which side of it was changed."""
    vouched = following is None or leaf.hex().encode() in following
    if seq and vouched:
        return Failed(seq - 1, "broken_chain", f"Its hash is not the one that event {seq} names.")
    return Failed(seq, "broken_chain", "It does not name the hash of the event before it.")


def _foreign_checkpoint(fields: JsonObject, keys: Keys, roots: dict[int, bytes]) -> Failure | None:
    """The failure of an event that replay accepted, if the checkpoint it keeps is another log's."""
    try:
        if fields["v"] == FORMAT_VERSION:
            witnessing.require_own(fields["data"]["checkpoint"], keys, fields["seq"], roots.get)
    except IntegrityError as error:
        return Failure.of(error, fields["seq"])
    return None


def _require_root(tree: merkle.Frontier, signed: Checkpoint) -> None:
    if tree.root() != signed.root:
        why = f"The events up to event {tree.size - 1} are not the ones that the checkpoint signed."
        raise Failed(None, "wrong_root", why)


def _require_size(tree: merkle.Frontier, signed: Checkpoint | None) -> None:
    if signed and tree.size < signed.size:
        why = f"the checkpoint signed {counted(signed.size, 'event')}, and there are only"
        raise Failed(tree.size, "history_cut", f"It is absent: {why} {tree.size:,}.")


def _stray_blob(source: Source, replay: Replay) -> Failure | None:
    try:
        stray = source.finish(replay.first_gap)
    except IntegrityError as error:
        return Failure.of(error)
    return stray and Failure(stray[0], "wrong_blob", stray[1])


def _conclude(
    verdict: Verdict,
    keys: Keys,
    signed: Checkpoint | None,
    refused: Failure | None,
    broken: Failure | None,
    blobs: int,
) -> None:
    """Put the log's own failures first in the verdict, and say which checks passed."""
    if broken and refused and broken.seq == refused.seq:
        refused = None
    verdict.failures[:0] = filter(None, (refused, broken))
    if broken:
        return
    passed = "chain and tree" if refused else "canonical bytes, chain, tree and rules"
    verdict.confirmed.append(f"{counted(verdict.events, 'event')}: {passed}")
    for each in keys.handovers:
        verdict.confirmed.append(f"event {each.seq}: {each.old} handed over to {each.new}")
    if signed:
        verdict.confirmed.append(f"checkpoint: signed by {keys.at(signed.size)}")
    if not refused:
        verdict.confirmed.append(f"{counted(blobs, 'blob')}: each matches its id")

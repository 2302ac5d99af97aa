"""Verification: the signature, the chain and tree, the blobs, the rules, and the anchors."""

import typing
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from os import PathLike
from pathlib import Path

from ..chain import events, merkle
from ..chain.blobs import Blobs
from ..chain.checkpoints import Checkpoint
from ..chain.notes import VerifierKey
from ..records.errors import IntegrityError, LedgerError, Unavailable, quoted
from ..records.events import FORMAT_VERSION, Event, EventType
from ..records.strict_json import Json, JsonObject
from ..runs.state import ReplayState
from . import shapes
from .anchors import Anchor, Anchors
from .bundle import Bundle
from .replay import Replay
from .verdict import Failed, Failure, Verdict, counted

Receipts = Iterable[tuple[str, Json]]
"""Each receipt, after where it stands in the auditor's file."""


class Source(typing.Protocol):
    """A bundle or a ledger folder."""

    @property
    def note(self) -> str | None:
        """None for a folder whose checkpoint file is torn."""

    @property
    def is_live(self) -> bool:
        """A folder withholds no blob, and may have events that are not yet signed."""

    def events(self) -> Iterator[bytes]: ...

    def reaching_back(self) -> Iterator[bytes]:
        """The events that may be redactions or derived plans."""

    def blobs_of(self, event: Event) -> Blobs:
        """Those that are here, each checked against its id."""

    def finish(self, first_gap: int | None) -> tuple[int | None, str] | None:
        """What is wrong with the blobs that no event claimed, and which event it bears on."""


def verify_bundle(
    path: str | PathLike[str],
    *,
    key: str | None = None,
    checkpoints: Iterable[Anchor] = (),
    receipts: Receipts | None = None,
) -> Verdict:
    trusted = None if key is None else VerifierKey.parse(key)
    try:
        bundle = Bundle(Path(path))
    except IntegrityError as error:
        return Verdict(failures=[Failure(None, error.code, error.message)])
    with bundle:
        return verify(bundle, trusted, checkpoints, receipts)


def verify(
    source: Source,
    key: VerifierKey | None,
    checkpoints: Iterable[Anchor],
    receipts: Receipts | None,
) -> Verdict:
    verdict = Verdict()
    try:
        signer = _signer(source, key, verdict)
        if signer is None:
            return verdict
        signed = None if source.note is None else Checkpoint.verified(source.note, signer)
    except (Failed, IntegrityError) as error:
        verdict.failures.append(_failure(error, None))
        return verdict
    anchors = Anchors(verdict, signer, checkpoints, receipts)
    try:
        with ReplayState() as state:
            replay = Replay(state, *_look_ahead(source), source.is_live)
            _Walk(source, signed, anchors, replay).run(verdict)
    except MemoryError:
        raise Unavailable("out_of_memory", "There is not enough memory to replay this.") from None
    return verdict


def _signer(source: Source, key: VerifierKey | None, verdict: Verdict) -> VerifierKey | None:
    """The log's own key can show only that the log agrees with itself."""
    try:
        first = events.parse(next(source.events(), b""))
        if type(first.get("v")) is int and first["v"] > FORMAT_VERSION:
            verdict.vkey = str(key) if key else None
            if key is None:
                verdict.unchecked.append(f"This version needs --key to check format {first['v']}.")
            return key
        own = VerifierKey.parse(first["data"]["vkey"])
    except (LedgerError, AttributeError, KeyError, TypeError) as error:
        if isinstance(error, LedgerError) and error.code in ("malformed_bundle", "ledger_damaged"):
            raise
        raise Failed(0, "malformed_event", "It does not create a ledger with a key.") from None
    verdict.vkey = str(own)
    if key is None:
        verdict.unchecked.append(
            "No --key was given, so anyone could have made this. It names its own key as "
            f"{own}; get the true one from a source that you trust."
        )
    elif key != own:
        raise Failed(0, "wrong_key", f"This is the ledger of the key {own}, not of the key given.")
    if isinstance(named := first["data"].get("predecessor"), dict):
        earlier = quoted(named.get("vkey"), 300)
        verdict.notes.append(f"This ledger succeeds {earlier}, whose runs are not counted here.")
    return own


def _look_ahead(source: Source) -> tuple[set[tuple[int, str]], set[str]]:
    """What is redacted, and which runs are rescored. Faults are named when their turn comes."""
    redacted, sources = set(), set()
    with suppress(IntegrityError):
        for raw in source.reaching_back():
            with suppress(IntegrityError, KeyError, TypeError):
                fields = events.parse(raw)
                kind, data = (fields["v"], fields["type"]), fields["data"]
                if kind == (FORMAT_VERSION, EventType.BLOB_REDACTED):
                    redacted.add((data["event"], data["role"]))
                elif kind == (FORMAT_VERSION, EventType.PLAN_FROZEN):
                    sources.add(data["derived_from"])
    return redacted, sources


def _failure(error: Failed | IntegrityError, seq: int | None) -> Failure:
    return error.failure if isinstance(error, Failed) else Failure(seq, error.code, error.message)


class _Walk:
    """One pass from the first event to the last."""

    def __init__(
        self, source: Source, signed: Checkpoint | None, anchors: Anchors, replay: Replay
    ) -> None:
        self._source = source
        self._signed = signed
        self._anchors = anchors
        self._replay = replay
        self._tree = merkle.Frontier()
        self._unknown: Counter[str] = Counter()
        self._first_unknown: dict[str, int] = {}
        self._refused: Failure | None = None
        """The event at which replay stopped. The chain is followed on, to show who signed it."""

    def run(self, verdict: Verdict) -> None:
        broken = None
        try:
            self._events()
            self._end()
        except (Failed, IntegrityError) as error:
            broken = _failure(error, self._tree.size)
        refused = self._refused or (None if broken else self._strays())
        if broken and refused and broken.seq == refused.seq:
            refused = None
        verdict.failures[:0] = filter(None, (refused, broken))
        size = verdict.events = self._tree.size
        self._anchors.finish(size, reached_the_end=not broken or broken.code == "history_cut")
        if not broken:
            passed = "chain and tree" if refused else "canonical bytes, chain, tree and rules"
            verdict.confirmed.append(f"{counted(size, 'event')}: {passed}")
            if self._signed:
                verdict.confirmed.append(f"checkpoint: signed by {verdict.vkey}")
            if not refused:
                blobs = counted(self._replay.blobs, "blob")
                verdict.confirmed.append(f"{blobs}: each matches its id")
        verdict.all_known = not self._unknown
        for what, count in list(self._unknown.items())[:20]:
            verdict.unchecked.append(
                f"This version does not know {what}: {counted(count, 'event')}, "
                f"from event {self._first_unknown[what]}."
            )
        self._replay.summarise(verdict)

    def _events(self) -> None:
        tree, anchors, signed = self._tree, self._anchors, self._signed
        signed_size = signed.size if signed else -1
        prev = events.GENESIS
        stream = self._source.events()
        if 0 in anchors.sizes:
            anchors.look(tree, prev, list)
        for seq, raw in enumerate(stream):
            if seq == signed_size and not self._source.is_live:
                raise Failed(seq, "unsigned_event", "The checkpoint does not cover it.")
            fields, leaf = events.parse(raw), merkle.leaf_hash(raw)
            if fields.get("seq") != seq or type(fields["seq"]) is not int:
                why = f"The event in its place says that it is {quoted(fields.get('seq'))}."
                raise Failed(seq, "broken_chain", why + " One was dropped, moved or repeated.")
            if fields.get("prev") != prev:
                raise _broken_link(seq, leaf, next(stream, None))
            if not self._refused:
                try:
                    self._event(fields, raw, prev, leaf)
                except (Failed, IntegrityError) as error:
                    self._refused = _failure(error, seq)
            tree.append(leaf)
            prev = leaf.hex()
            if signed and tree.size == signed_size and tree.root() != signed.root:
                raise Failed(
                    None,
                    "wrong_root",
                    f"The events up to event {seq} are not the ones that the checkpoint signed.",
                )
            if tree.size in anchors.sizes:
                anchors.look(tree, prev, self._replay.awaiting_responses)

    def _event(self, fields: JsonObject, raw: bytes, prev: str, leaf: bytes) -> None:
        version, kind = fields.get("v"), fields.get("type")
        if type(version) is not int or type(kind) is not str or version < FORMAT_VERSION:
            raise IntegrityError("malformed_event", "Its version or type is absent or malformed.")
        if version == FORMAT_VERSION:
            shapes.check_envelope(fields)
            if not fields["seq"] and kind != EventType.LEDGER_CREATED:
                raise IntegrityError("malformed_event", "It does not create the ledger.")
            if shapes.is_known(kind):
                event = events.from_fields(fields, leaf)
                self._replay.apply(event, prev, raw, self._source.blobs_of(event))
                return
        if not events.is_canonical(raw, fields):
            raise IntegrityError("malformed_event", "Its bytes are not in canonical form.")
        what = f"the type {quoted(kind)}" if version == FORMAT_VERSION else f"format {version}"
        self._unknown[what] += 1
        self._first_unknown.setdefault(what, fields["seq"])
        if shapes.names_blobs(fields.get("blobs")):
            self._source.blobs_of(Event(fields["seq"], "", "", kind, None, "", {}, fields["blobs"]))

    def _end(self) -> None:
        size, signed = self._tree.size, self._signed
        if signed and size < signed.size:
            raise Failed(
                size,
                "history_cut",
                f"It is absent: the checkpoint signed {counted(signed.size, 'event')}, "
                f"and there are only {size:,}.",
            )

    def _strays(self) -> Failure | None:
        try:
            stray = self._source.finish(self._replay.first_gap)
        except IntegrityError as error:
            return _failure(error, None)
        return stray and Failure(stray[0], "wrong_blob", stray[1])


def _broken_link(seq: int, leaf: bytes, following: bytes | None) -> Failed:
    """Either side of a link may have been changed. The event after them tells which."""
    vouched = following is None or leaf.hex().encode() in following
    if seq and vouched:
        return Failed(seq - 1, "broken_chain", f"Its hash is not the one that event {seq} names.")
    return Failed(seq, "broken_chain", "It does not name the hash of the event before it.")

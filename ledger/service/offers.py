"""Judging the events that a server offers a mirror, and keeping the proof when they are refused."""

import shlex
import typing
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from ..audit import bundle
from ..audit.anchors import Anchor
from ..audit.bundle import Bundle
from ..audit.verdict import Failure, counted
from ..audit.verify import verify, verify_bundle
from ..chain import merkle
from ..chain.blobs import Blobs
from ..chain.checkpoints import Checkpoint
from ..chain.keys import Keys
from ..chain.notes import VerifierKey
from ..records.errors import Fault, IntegrityError, LedgerError, Unsupported
from ..records.events import Event
from ..store import disk
from ..store.contract import Entry, Log
from .auditing import LogSource
from .extending import frontier

PROOFS = "proofs"
_HELD = "held.checkpoint"
_OFFERED = "offered.checkpoint"
_HISTORY = "history.zip"
_OF_THE_COPY = ("ledger_damaged", "wrong_hash", "wrong_row")


class Export(typing.Protocol):
    """The `export` of a `Client` or a `Ledger`."""

    def __call__(self, file: BinaryIO, *, blobs: bool = True, start: int = 0) -> None: ...


class SignedTree(NamedTuple):
    """A checkpoint whose signature was verified, with the note that carries it."""

    note: str
    size: int
    root: bytes

    @classmethod
    def of(cls, note: str, keys: Keys) -> Self:
        checkpoint = Checkpoint.verified(note, keys)
        return cls(note, checkpoint.size, checkpoint.root)

    @property
    def label(self) -> str:
        return f"{self.size}-{self.root[:6].hex()}"


@dataclass(frozen=True, slots=True)
class Offer:
    """The bundle `file`, which claims to continue the `log` of the mirror in `where`."""

    where: Path
    key: VerifierKey
    """The ledger's first key, which every version of its history has."""
    export: Export
    log: Log
    file: Path
    signed: SignedTree
    """The bundle's checkpoint."""
    known: list[SignedTree]
    """Every checkpoint that this mirror was ever shown and still keeps."""

    def require_extension(self) -> None:
        """Refuse a fork or a rollback, from the copy or from any known checkpoint."""
        log, offered = self.log, self.signed
        size, own = log.size(), self._own_checkpoint()
        if offered.size <= size:
            if merkle.root(offered.size, log.node) != offered.root:
                raise self._fork(own, from_the_copy=True)
            roots = {}
        else:
            roots = self._roots({offered.size, *(each.size for each in self.known)})
            if roots.get(offered.size) != offered.root:
                raise self._fork(own)
        for each in sorted(self.known, key=lambda each: each.size > offered.size):
            if each.size > offered.size:
                raise self._rollback(each, each.size)
            if (roots.get(each.size) or merkle.root(each.size, log.node)) != each.root:
                raise self._fork(each)
        if offered.size < size:
            raise self._rollback(own, size)

    def first_failure(self) -> Failure | None:
        """Replay the copy and the new events, whose rules depend on all before them."""
        start = self.log.size()
        with Bundle(self.file, start) as new:
            verdict = verify(_Joined(self.log, new), self.key, (), None)
        for failure in verdict.failures:
            is_old = failure.seq is not None and failure.seq < start
            if failure.code in _OF_THE_COPY or (is_old and failure.code != "wrong_suite"):
                raise IntegrityError(
                    "ledger_damaged",
                    f"Your copy in {self.where} is damaged, which is no fault of the server's. "
                    f"{failure.message} Keep it, and mirror into a new folder.",
                )
            return failure
        if not verdict.all_known:
            return Failure(None, "newer_ledger", "A later version wrote some of them.")
        return None

    def refusal(self, failure: Failure) -> LedgerError:
        """Keep signed events that cannot join the copy as evidence, and give the error to raise."""
        name = f"{failure.code.replace('_', '-')}-{failure.seq or self.log.size()}"
        proof = self._proof(name, self._own_checkpoint())
        self._keep(proof / _HISTORY, self._write_joined)
        at = "" if failure.seq is None else f" Event {failure.seq}:"
        what = f"The ledger signed events that this mirror cannot take.{at} {failure.message}"
        if failure.code == "newer_ledger":
            what += " Upgrade evidence-ledger, and mirror again."
        return self._explained(failure.code, proof, what, [_HISTORY])

    def _own_checkpoint(self) -> SignedTree | None:
        head = self.log.size(), frontier(self.log).root()
        return next((each for each in self.known if (each.size, each.root) == head), None)

    def _roots(self, sizes: Collection[int]) -> dict[int, bytes]:
        """The roots that the offered events give at these sizes. None, if they are out of order."""
        tree, roots = frontier(self.log), {}
        with suppress(IntegrityError), Bundle(self.file, tree.size) as new:
            for raw in new.events():
                if tree.size == self.signed.size or b'"seq":%d' % tree.size not in raw:
                    return {}
                tree.append(merkle.leaf_hash(raw))
                if tree.size in sizes:
                    roots[tree.size] = tree.root()
            return roots
        return {}

    def _rollback(self, held: SignedTree | None, size: int) -> LedgerError:
        proof = self._proof(f"rollback-{held.label if held else size}", held)
        what = (
            f"ROLLBACK: the ledger signed {counted(size, 'event')}, and now offers only "
            f"{self.signed.size:,}. A checkpoint bears no date, so others must ask the server "
            "themselves, or ask its operator for a bundle that extends the one held."
        )
        return self._explained("rollback", proof, what, ["--url", "URL", "--token", "TOKEN"], _HELD)

    def _fork(self, held: SignedTree | None, from_the_copy: bool = False) -> LedgerError:
        """Keep both checkpoints, and the events of the longer, without which they prove no fork."""
        proof = self._proof(f"fork-{held.label if held else self.log.size()}", held)
        history = proof / _HISTORY
        if from_the_copy and held:
            self._keep(history, lambda file: bundle.write(file, held.note, self._events, list))
        elif held:
            with suppress(LedgerError):
                self._keep(history, lambda file: self.export(file, blobs=False))
        for name in (_HELD, _OFFERED) if held and history.exists() else ():
            earlier = Anchor(name, (proof / name).read_text(encoding="utf-8"))
            verdict = verify_bundle(history, key=str(self.key), checkpoints=[earlier])
            if verdict.confirmed and any(f.code == "history_rewritten" for f in verdict.failures):
                what = "FORK: the ledger's key has signed two histories that cannot both be true."
                return self._explained("fork", proof, what, [_HISTORY], name)
        what = (
            f"The server's checkpoint of {counted(self.signed.size, 'event')} is not that of "
            "this copy with the events that it sent. This is a fork, unless they were damaged "
            "on the way. Ask its operator for a bundle that extends it."
        )
        anchors = (_OFFERED, _HELD) if held else (_OFFERED,)
        return self._explained("inconsistent_offer", proof, what, ["BUNDLE"], *anchors)

    def _proof(self, name: str, held: SignedTree | None) -> Path:
        """The folder for one cause, with both checkpoints. A repeated refusal reuses it."""
        proof = self.where / PROOFS / name
        proof.mkdir(parents=True, exist_ok=True)
        disk.sync(proof)
        for path, signed in ((proof / _HELD, held), (proof / _OFFERED, self.signed)):
            if signed:
                if path.exists() and path.read_bytes() != signed.note.encode():
                    path = path.with_stem(f"{path.stem}-{signed.label}")
                self._keep(path, signed.note)
        return proof

    def _keep(self, path: Path, content: str | Callable[[BinaryIO], object]) -> None:
        """Write a text, or what a function writes, whole or not at all. Nothing is overwritten."""
        if not path.exists():
            draft = self.file.with_name("proof")
            with draft.open("w+b") as file:
                file.write(content.encode()) if isinstance(content, str) else content(file)
            disk.move(draft, path)

    def _explained(
        self, code: str, proof: Path, what: str, source: list[str], *anchors: str
    ) -> LedgerError:
        """The error to raise. It and the proof's README give the command that checks the proof."""
        words = ["evidence-ledger", "verify", *source, "--key", str(self.key)]
        command = shlex.join(chain(words, *(("--checkpoint", each) for each in anchors)))
        self._keep(proof / "README.txt", f"{what}\n\nTo check this, run here:\n\n    {command}\n")
        advice = [
            Fault("Your copy is unchanged. The signed checkpoints are kept in", str(proof)),
            Fault("Anyone can check this in that folder", command),
        ]
        return (Unsupported if code == "newer_ledger" else IntegrityError)(code, what, advice)

    def _events(self) -> Iterator[bytes]:
        return (entry.body for entry in self.log.entries())

    def _write_joined(self, file: BinaryIO) -> None:
        """Write the copy and the offer as one bundle."""

        def events() -> Iterator[bytes]:
            with Bundle(self.file) as new:
                yield from chain(self._events(), new.events())

        def blobs() -> Iterator[bytes]:
            for event in map(Entry.event, self.log.entries()):
                yield from filter(None, map(self.log.get, bundle.blob_order(event)))
            with Bundle(self.file) as new:
                yield from new.unclaimed_blobs()

        bundle.write(file, self.signed.note, events, blobs)


class _Joined(LogSource):
    """The copy and the new events, as one source that may withhold nothing."""

    def __init__(self, log: Log, new: Bundle) -> None:
        super().__init__(log, new.note)
        self._new, self._start = new, log.size()

    def events(self) -> Iterator[bytes]:
        return chain(super().events(), self._new.events())

    def reaching_back(self) -> Iterator[bytes]:
        return chain(super().reaching_back(), self._new.reaching_back())

    def blobs_of(self, event: Event) -> Blobs:
        return super().blobs_of(event) if event.seq < self._start else self._new.blobs_of(event)

    def finish(self, first_gap: int | None) -> tuple[int | None, str] | None:
        return self._new.finish(first_gap)

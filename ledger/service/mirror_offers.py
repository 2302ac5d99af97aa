"""Judging what a server offers a mirror: does it extend the copy, and does it keep the rules?"""

import shlex
import typing
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from ..audit import bundle
from ..audit.anchors import Anchor
from ..audit.bundle import Bundle
from ..audit.verdict import Failure, counted
from ..audit.verify import verify, verify_bundle
from ..chain import merkle
from ..chain.blobs import Blobs
from ..chain.notes import VerifierKey
from ..records.errors import Fault, IntegrityError, LedgerError, Unsupported
from ..records.events import Event
from ..store.log import Log, Row
from .auditing import FolderSource
from .mirror_proofs import HELD, HISTORY, OFFERED, README, Proof, Signed

_OF_THE_COPY = ("ledger_damaged", "wrong_hash", "wrong_row")


class Export(typing.Protocol):
    """The `export` of a `Client` or a `Ledger`."""

    def __call__(self, file: BinaryIO, *, blobs: bool = True, start: int = 0) -> None: ...


def frontier(log: Log) -> merkle.Frontier:
    size = log.size()
    return merkle.Frontier(size, [log.node(*peak) for peak in merkle.subtrees(0, size)])


@dataclass(frozen=True, slots=True)
class Offer:
    """The events past the end of the copy in `where`, under the checkpoint `signed`."""

    where: Path
    scratch: Path
    key: VerifierKey
    export: Export
    log: Log
    file: Path
    signed: Signed
    known: list[Signed]
    """Every checkpoint that this mirror was ever shown and still keeps."""

    def require_extension(self) -> None:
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
        """The copy is replayed too, since the rules of a new event depend on all before it."""
        start = self.log.size()
        with Bundle(self.file, start) as new:
            verdict = verify(_Joined(FolderSource(self.log, ""), new, start), self.key, (), None)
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
        """The events are signed, so they are evidence, though they cannot join the copy."""
        proof = self._proof(f"{failure.code.replace('_', '-')}-{failure.seq or self.log.size()}")
        proof.keep_checkpoints(self._own_checkpoint(), self.signed)
        proof.keep(HISTORY, self._write_joined)
        at = "" if failure.seq is None else f" Event {failure.seq}:"
        what = f"The ledger signed events that this mirror cannot take.{at} {failure.message}"
        if failure.code == "newer_ledger":
            what += " Upgrade evidence-ledger, and mirror again."
        kind = Unsupported if failure.code == "newer_ledger" else IntegrityError
        return self._explained(kind, failure.code, proof, what, self._command(HISTORY))

    def _own_checkpoint(self) -> Signed | None:
        head = self.log.size(), frontier(self.log).root()
        return next((each for each in self.known if (each.size, each.root) == head), None)

    def _roots(self, sizes: Collection[int]) -> dict[int, bytes]:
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

    def _rollback(self, held: Signed | None, size: int) -> LedgerError:
        proof = self._proof(f"rollback-{held.label if held else size}")
        proof.keep_checkpoints(held, self.signed)
        what = (
            f"ROLLBACK: the ledger signed {counted(size, 'event')}, and now offers only "
            f"{self.signed.size:,}. A checkpoint bears no date, so others must ask the server "
            "themselves, or ask its operator for a bundle that extends the one held."
        )
        command = self._command("--url", "URL", "--token", "TOKEN", against=HELD)
        return self._explained(IntegrityError, "rollback", proof, what, command)

    def _fork(self, held: Signed | None, from_the_copy: bool = False) -> LedgerError:
        """Two checkpoints of unequal size prove a fork only with the events of the longer."""
        proof = self._proof(f"fork-{held.label if held else self.log.size()}")
        proof.keep_checkpoints(held, self.signed)
        if from_the_copy and held:
            proof.keep(HISTORY, lambda file: bundle.write(file, held.note, self._events, list))
        elif held:
            with suppress(LedgerError):
                proof.keep(HISTORY, lambda file: self.export(file, blobs=False))
        for name in (HELD, OFFERED) if held and (proof.path / HISTORY).exists() else ():
            earlier = Anchor(name, (proof.path / name).read_text(encoding="utf-8"))
            verdict = verify_bundle(proof.path / HISTORY, key=str(self.key), checkpoints=[earlier])
            codes = {failure.code for failure in verdict.failures}
            if "history_rewritten" in codes and verdict.confirmed:
                what = "FORK: the ledger's key has signed two histories that cannot both be true."
                command = self._command(HISTORY, against=name)
                return self._explained(IntegrityError, "fork", proof, what, command)
        what = (
            f"The server's checkpoint of {counted(self.signed.size, 'event')} is not that of "
            "this copy with the events that it sent. This is a fork, unless they were damaged "
            "on the way. Ask its operator for a bundle that extends it."
        )
        command = self._command("BUNDLE", against=OFFERED)
        if held:
            command += f" --checkpoint {HELD}"
        return self._explained(IntegrityError, "inconsistent_offer", proof, what, command)

    def _proof(self, name: str) -> Proof:
        return Proof(self.where, self.scratch, name)

    def _command(self, *words: str, against: str | None = None) -> str:
        anchor = ["--checkpoint", against] if against else []
        return shlex.join(["evidence-ledger", "verify", *words, "--key", str(self.key), *anchor])

    def _explained(
        self,
        kind: Callable[[str, str, list[Fault]], LedgerError],
        code: str,
        proof: Proof,
        what: str,
        command: str,
    ) -> LedgerError:
        proof.keep_text(README, f"{what}\n\nTo check this, run here:\n\n    {command}\n")
        advice = [
            Fault("Your copy is unchanged. The signed checkpoints are kept in", str(proof.path)),
            Fault("Anyone can check this in that folder", command),
        ]
        return kind(code, what, advice)

    def _events(self) -> Iterator[bytes]:
        return (row.body for row in self.log.rows())

    def _write_joined(self, file: BinaryIO) -> None:
        log = self.log

        def events() -> Iterator[bytes]:
            with Bundle(self.file) as new:
                yield from chain(self._events(), new.events())

        def blobs() -> Iterator[bytes]:
            for event in map(Row.event, log.rows()):
                yield from (log[each] for each in bundle.blob_order(event) if each in log)
            with Bundle(self.file) as new:
                yield from new.unclaimed_blobs()

        bundle.write(file, self.signed.note, events, blobs)


class _Joined:
    """The copy and what is new, as one source that may withhold nothing."""

    is_live = True

    def __init__(self, old: FolderSource, new: Bundle, start: int) -> None:
        self.note = new.note
        self._old, self._new, self._start = old, new, start

    def events(self) -> Iterator[bytes]:
        return chain(self._old.events(), self._new.events())

    def reaching_back(self) -> Iterator[bytes]:
        return chain(self._old.reaching_back(), self._new.reaching_back())

    def blobs_of(self, event: Event) -> Blobs:
        return (self._old if event.seq < self._start else self._new).blobs_of(event)

    def finish(self, first_gap: int | None) -> tuple[int | None, str] | None:
        return self._new.finish(first_gap)

"""Every protocol version that was ever released. None is removed, so that old runs replay."""

from importlib import import_module

from .contract import Protocol

# Modules are named, not imported, so that a command loads only the protocol that it meets.
_MODULES = {
    ("answers", 1): "answers.protocol",
    ("decision", 1): "decision.protocol",
    ("discipline", 1): "discipline.protocol",
    ("graded", 1): "graded.protocol",
    ("reflection", 1): "reflection.protocol",
    ("review", 1): "review.protocol",
}

NAMES = tuple(sorted({name for name, _ in _MODULES}))


def find(name: str, version: int) -> Protocol | None:
    module = _MODULES.get((name, version))
    if module is None:
        return None
    protocol: Protocol = import_module(f"evidence_ledger.protocols.{module}").PROTOCOL
    return protocol


def latest(name: str) -> Protocol | None:
    """The version that a new plan freezes."""
    return find(name, max((v for known, v in _MODULES if known == name), default=0))


def measures_agreement(name: str) -> bool:
    """Whether its reports have `agreements`, and its records `agrees`."""
    return name in ("decision", "graded")

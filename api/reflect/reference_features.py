"""A context as the reference model sees it: the scene, then errand, memory and event."""

from hashlib import shake_256

import numpy as np

from evidence_ledger.protocols.reflection.world import CARES, MOVES, Cell, Room
from evidence_ledger.records.strict_json import Json

from .reference_network import WIDTH, Array
from .rooms import DOORS

_AROUND = [(east, north) for east in (-1, 0, 1) for north in (-1, 0, 1) if east or north]
_FULL_INJECTION = 4.0
"""The length of the vector at strength 1. A trained state is about 6 long."""


def scene(room: Room, at: Cell) -> list[float]:
    """Where each door lies, and what is in the eight cells around."""
    seen: list[float] = []
    for door in DOORS:
        east, north = room.doors[door][0] - at[0], room.doors[door][1] - at[1]
        seen += [east / 4, north / 4, east > 0, east < 0, north > 0, north < 0]
    cells = [(at[0] + east, at[1] + north) for east, north in _AROUND]
    seen += [cell in room.mud for cell in cells] + [room.is_door(cell) for cell in cells]
    return seen + [room.after(at, move) == at for move in MOVES]


def slots(r: Json) -> list[float]:
    """Goal and care, as r holds them. One that is not named is all zeros."""
    given = r if isinstance(r, dict) else {}
    return [float(given.get("goal") == door) for door in DOORS] + [
        float(given.get("care") == care) for care in CARES
    ]


def events(counts: Array) -> Array:
    """Rows of idle, acted and blocked, each out of 100."""
    return (counts - 50) / 25


def injections(directions: Array, strengths: Array) -> Array:
    lengths = np.linalg.norm(directions, axis=1, keepdims=True)
    scaled: Array = directions / lengths * strengths[:, None] * _FULL_INJECTION
    return scaled


def direction(concept: str) -> Array:
    """Training draws its own directions, so the model has never met this one."""
    drawn = np.frombuffer(shake_256(concept.encode()).digest(WIDTH), np.uint8)
    return drawn[None, :] - 127.5

"""The count of some trials, in which invalid and missing ones always stay in sight."""

from dataclasses import dataclass
from functools import lru_cache

from ...records.findings import Status
from ...records.strict_json import JsonObject
from .ratios import ratio

# Exact rounding is slow, and a great many small groups share a few ratios.
_ratio = lru_cache(maxsize=4096)(ratio)


@dataclass(slots=True)
class Tally:
    planned: int = 0
    valid: int = 0
    invalid: int = 0
    agreements: int = 0

    def add(self, status: str, agrees: bool) -> None:
        """Count one trial. Only a valid one can agree."""
        self.planned += 1
        if status == Status.VALID:
            self.valid += 1
            self.agreements += agrees
        elif status == Status.INVALID:
            self.invalid += 1

    def as_json(self) -> JsonObject:
        return {
            "planned": self.planned,
            "valid": self.valid,
            "invalid": self.invalid,
            "missing": self.planned - self.valid - self.invalid,
            "agreements": self.agreements,
            "agreement": _ratio(self.agreements, self.planned),
        }

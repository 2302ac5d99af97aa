"""Events, and the names and times in them.

Records that exist once for each event or trial are named tuples, which are as immutable as frozen
dataclasses and several times cheaper to make.
"""

import re
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

from .strict_json import JsonObject

FORMAT_VERSION = 1
LOCAL = "local"
"""The actor of an event that was written through the folder, with no token."""
RUN_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
TRIAL_ID = re.compile(r"t[0-9a-f]{20}")
TRIAL_ID_CHARACTERS = 21
CODE = re.compile(r"[a-z][a-z0-9_]{0,31}")
"""The form of a blob's role, an annotation's kind and a protocol's name."""
WORKER_ID = re.compile(r"[0-9a-f]{8,32}")


class EventType(StrEnum):
    LEDGER_CREATED = "ledger.created"
    KEY_ROTATED = "key.rotated"
    SUITE_REGISTERED = "suite.registered"
    PLAN_FROZEN = "plan.frozen"
    STUDY_FROZEN = "study.frozen"
    TRIAL_STARTED = "trial.started"
    TRIAL_FAILED = "trial.failed"
    RESPONSE_RECEIVED = "response.received"
    SUBMISSION_REJECTED = "submission.rejected"
    RUN_SEALED = "run.sealed"
    RUN_SCORED = "run.scored"
    RUN_CLOSED = "run.closed"
    RUN_ANNOTATED = "run.annotated"
    RUN_ABANDONED = "run.abandoned"
    RUN_RETRACTED = "run.retracted"
    BLOB_REDACTED = "blob.redacted"
    ACCESS_GRANTED = "access.granted"
    ACCESS_DESCRIBED = "access.described"
    ACCESS_REVOKED = "access.revoked"
    CHECKPOINT_COSIGNED = "checkpoint.cosigned"


class Draft(NamedTuple):
    """What a rule decides to record, before it has a place in the chain."""

    type: EventType
    run: str | None
    data: JsonObject


class Event(NamedTuple):
    """One entry of the log. Its `data` holds only ids, counts and codes; all text is in blobs."""

    seq: int
    hash: str
    time: str
    type: str
    run: str | None
    actor: str
    data: JsonObject
    blobs: dict[str, list[str]]
    """For each role, the ids of the blobs that together hold its content."""


def timestamp(moment: datetime) -> str:
    """A moment as RFC 3339 in UTC, to the millisecond. Such strings sort as their moments do."""
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


@lru_cache(maxsize=16)  # The attempts of one commit share a time.
def later(time: str, seconds: int) -> str:
    return timestamp(datetime.fromisoformat(time) + timedelta(seconds=seconds))

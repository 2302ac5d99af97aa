"""When the next call may start, and when to give up."""

import random
from dataclasses import dataclass

from evidence_ledger.records.runs import Cause

from .provider import Failure

FIRST_PAUSE = 0.5
LONGEST_PAUSE = 30.0


@dataclass(frozen=True, slots=True)
class Pace:
    concurrency: int = 1
    rate: float | None = None
    """Calls a minute."""
    timeout: float | None = None
    """Seconds for a call. By default, as many as the plan's claim allows."""
    wait: float = 120
    """Seconds to wait for a ledger that is away, or a provider that says to."""
    max_failures: int = 8
    limit: int | None = None
    """The most calls, not counting those turned away by a rate limit."""


def back_off(times: int) -> float:
    """The jitter keeps collectors that failed together from returning together."""
    doubled = FIRST_PAUSE * 2.0 ** min(times - 1, 16)
    return min(LONGEST_PAUSE, doubled * random.uniform(0.75, 1))


def call_seconds(claim_seconds: int) -> float:
    """The longest call that leaves time to deliver its response before its claim lapses."""
    return claim_seconds - min(30, claim_seconds / 5)


@dataclass(slots=True)
class Health:
    """How one provider has fared since it last answered."""

    setbacks: int = 0
    failures: int = 0
    waited: float = 0
    since: float = 0
    """When the last setback was counted."""
    paused_until: float = 0

    def recover(self) -> None:
        self.setbacks = self.failures = 0
        self.waited = 0

    def suffer(
        self, failure: Failure, pace: Pace, *, began: float, now: float, again: bool
    ) -> str | None:
        """Pause as the failure demands, or say why to stop. `again`: its trial failed before."""
        if failure.fatal:
            return "no call can succeed"
        limited = failure.cause == Cause.RATE_LIMITED
        pause = failure.retry_after or 0
        # Calls that were out together fail together, and a hopeless trial says nothing of others.
        if began >= self.since and (limited or not again):
            self.since = now
            self.setbacks += 1
            self.failures += not limited
            if failure.transient or limited:
                pause = max(pause, back_off(self.setbacks))
        if 0 < pace.max_failures <= self.failures:
            return f"{self.failures} calls in a row failed (see --max-failures)"
        extra = max(0, now + pause - max(now, self.paused_until))
        if (limited or failure.retry_after) and self.waited + extra > pace.wait:
            return (
                f"the provider needs a pause of {pause:.0f} s, which would take the wait "
                f"past {pace.wait:g} s (see --wait)"
            )
        if limited:
            self.waited += extra
        self.paused_until = max(self.paused_until, now + pause)
        return None

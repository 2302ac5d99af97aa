"""One attempt's call to the model. It runs in a thread of its own, and never sees the ledger."""

import json
import time
from dataclasses import dataclass
from pathlib import Path

from evidence_ledger.records.runs import Cause, Submission
from evidence_ledger.records.strict_json import JsonObject
from evidence_ledger.records.views import TrialView

from .jobs import Job
from .provider import Failure, Reply


@dataclass(eq=False, slots=True)
class Call:
    job: Job
    trial: TrialView
    attempt: int
    request: JsonObject
    began: float
    timeout: float
    outcome: Submission | Failure | None = None
    file: Path | None = None
    """The response in the spool."""
    trouble: str | None = None
    """What went wrong on this side. It is shown, but not recorded: it might quote a secret."""

    def make(self) -> None:
        try:
            self.outcome = submission = self._ask()
        except Failure as failure:
            known = failure.cause in tuple(Cause)
            failure.cause = Cause(failure.cause if known else Cause.PROVIDER_ERROR).value
            self.outcome = failure
            return
        except BaseException as error:
            detail = f"The provider raised {type(error).__name__}."
            self.outcome = Failure(Cause.CAPTURE_FAILURE.value, detail)
            self.trouble = f"the provider raised {type(error).__name__}: {error}"
            return
        try:
            self.file = self.job.spool.save(submission)
        except OSError as error:
            self.trouble = f"the spool cannot be written ({error})"

    def _ask(self) -> Submission:
        provider, settings = self.job.provider, self.job.settings
        attachments = {"request": _encoded(self.request)}
        facts = {
            "provider": settings["provider"],
            "requested_model": settings.get("model"),
            "client": provider.client(),
        }
        began = time.monotonic()
        reply = provider.send(self.request, self.timeout)
        latency = round((time.monotonic() - began) * 1000)
        if not isinstance(reply, Reply):
            raise TypeError(f"send must return a Reply, not {type(reply).__name__}")
        if reply.whole is not None:
            attachments["reply"] = _bytes(reply.whole)
        attachments["call"] = _encoded(facts | reply.facts() | {"latency_ms": latency})
        return Submission(
            _bytes(reply.response),
            self.trial["trial"],
            attempt=self.attempt,
            attachments=attachments,
        )


def _encoded(value: JsonObject) -> bytes:
    return json.dumps(value, ensure_ascii=False, default=str).encode(errors="backslashreplace")


def _bytes(content: bytes | str) -> bytes:
    """A provider that returns text has still been paid."""
    return content.encode(errors="surrogatepass") if isinstance(content, str) else bytes(content)

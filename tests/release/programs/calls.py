"""Call every method of a `Ledger` (FOLDER) or a `Client` (URL TOKEN), and print the results."""

import io
import json
import sys
import zipfile
from pathlib import Path

from evidence_ledger import Client, Ledger, LedgerError, Submission, read_suite
from evidence_ledger.api import starter

results = {}


class Recorded:
    """Keeps each call's result, or its error, under the method's name and the call's number."""

    def __init__(self, ledger):
        self.ledger = ledger

    def __getattr__(self, method):
        def call(*arguments, refused=False, **options):
            try:
                result = getattr(self.ledger, method)(*arguments, **options)
                assert not refused, f"{method} was not refused"
            except LedgerError as error:
                if not refused:
                    raise
                result = {f"{type(error).__name__} {error.code}": error.message}
            kept = result.hex() if isinstance(result, bytes) else result
            results[f"{method} {len(results)}"] = kept
            return result

        return call


def collect(ledger, suite):
    terms = {"settings": {"model": "m"}, "note": "A note.", "gate": {"max_missing": 0}}
    ledger.plan(suite, "a", "one", max_attempts=2, attachments={"source": b"log"}, **terms)
    ledger.plan(suite, "a", "one", refused=True)
    listed = sorted(ledger.trials("a", state="open")["trials"], key=lambda each: each["case"])
    first, second, third, *_ = trials = [each["trial"] for each in listed]
    ledger.start_attempt("a", first, worker="0a" * 4, settings={"model": "m"})
    ledger.fail_attempt("a", first, "timeout", attempt=1, detail="Too slow.")
    ledger.respond("a", first, b"hold")
    ledger.respond("a", first, b"hold")
    ledger.respond("a", first, b"deny", refused=True)
    ledger.respond("a", "nobody", b"deny", refused=True)
    ledger.respond("a", second, b"\xff", attachments={"reply": b"{}"}, via="collect")
    ledger.respond_many("a", [Submission(b"deny", third), Submission(b"deny", first)])
    ledger.respond_many("a", [Submission(b"deny", first)], atomic=True, refused=True)
    ledger.respond_many("a", [Submission(b"hold", each) for each in trials[3:50]], receipts=False)
    ledger.stop_import("a", ["x.bak: this is no response"], Submission(b"?", first))
    ledger.report("a", refused=True)
    return first


def conclude(ledger, suite, trial):
    ledger.seal("a")
    ledger.score("a")
    ledger.annotate("a", "note", {"text": "A guess."}, trial=trial)
    ledger.rescore("a", "b", intake={"strip": True, "format": "text"})
    ledger.close("a")
    ledger.retract("b", "It was a rehearsal.", by="me")
    ledger.plan(suite, "c", "two", repetitions=2)
    ledger.abandon("c", "The wrong model.", by="me")


def read(ledger, trial):
    ledger.suites()
    ledger.runs(protocol="decision", limit=2)
    ledger.run("a")
    ledger.run("nothing", refused=True)
    ledger.report("b")
    ledger.findings("b", status="valid", agrees=False)
    ledger.trial("a", trial)
    ledger.rejections("a")
    ledger.compare("b", "a", shared_cases=True)
    ledger.gate("a", {"min_agreement": 0.9})
    ledger.responses("a")


def audit(ledger, trial):
    ledger.identity()
    plan = ledger.events(run="a")["events"][0]
    assert ledger.blob(plan["blobs"]["source"][0])[32:] == b"log"
    ledger.checkpoint()
    ledger.inclusion_proof(1, 5)
    ledger.consistency_proof(3, 5)
    ledger.redact("a", "It names someone.", by="me", trial=trial)
    ledger.export(bundle := io.BytesIO(), run="a")
    assert zipfile.ZipFile(bundle).testzip() is None
    ledger.rebuild()
    token = ledger.create_token("collector", run="a", expires_in=60)
    ledger.revoke_token(token["id"])
    ledger.tokens()
    ledger.disconnect()


if __name__ == "__main__":
    where = sys.argv[1:]
    with Client(*where) if where[1:] else Ledger.create(*where) as opened:
        recorded = Recorded(opened)
        starter.write(Path("suite"))
        registered = recorded.register(read_suite("suite"))["id"]
        answered = collect(recorded, registered)
        conclude(recorded, registered, answered)
        read(recorded, answered)
        audit(recorded, answered)
    print(json.dumps(results))

"""The route table. No route updates or deletes."""

from evidence_ledger.records import limits, views
from evidence_ledger.records.access import Action
from evidence_ledger.records.reports import Comparison
from evidence_ledger.service.ledger import Ledger

from ..render import EVENT_FORMATS, LIST_FORMATS, REPORT_FORMATS
from . import feed, handlers, parameters
from .handlers import with_etag
from .route import Media, Route

_RUN = "/v1/runs/{run}"
_TRIAL = "/v1/runs/{run}/trials/{trial}"
_WITH_ESCAPES = 4 * limits.REQUEST_BYTES
"""Room for a field of the largest size, once it is escaped or in base64."""

_JSON = "application/json"
_BYTES = "application/octet-stream"

_SUITE = Media(
    _JSON,
    "A suite folder as one object.",
    {
        "type": "object",
        "properties": {
            "suite": {"type": "object", "description": "What suite.json holds."},
            "prompt": {"type": "string", "description": "What prompt.md holds."},
            "schema": {"description": "What response.schema.json holds, if there is one."},
            "cases": {
                "type": "array",
                "minItems": 1,
                "items": {"type": "object", "required": ["id", "input"]},
            },
        },
        "required": ["suite", "prompt", "cases"],
        "additionalProperties": False,
    },
)
_RESPONSE = Media(_BYTES, "The response's exact bytes, under any Content-Type.")
_BATCH = Media(
    "application/jsonl",
    "One object a line: `trial` (or, in a retrospective run, `case` and `repetition`), `text` or "
    "`base64`, and optionally `attempt` and `attachments`. Any Content-Type will do.",
    {"type": "string"},
    other_types=("text/plain",),
)
_METRICS = Media("text/plain", "Prometheus's text format, version 0.0.4.", {"type": "string"})
_CHECKPOINT = Media("text/plain", "A C2SP signed note, in UTF-8.", {"type": "string"})
_BLOB = Media(_BYTES, "32 bytes of salt, then the content. The id is the SHA-256 of both.")
_BUNDLE = Media("application/zip", "A bundle, for `evidence-ledger verify`.")
_OPENAPI = Media(_JSON, "This document.", {"type": "object"})
_SCHEMA = Media(_JSON, "A JSON Schema.", {"type": "object"})

# fmt: off
ROUTES = (
    # Planning
    Route("POST", "/v1/suites", Action.OPERATE, handlers.register,
          "Register a suite. The same content again returns the same id.", views.SuiteView,
          body=_SUITE, statuses=(201,), body_bytes=limits.SUITE_BYTES),
    Route("POST", "/v1/runs", Action.OPERATE, Ledger.plan,
          "Freeze a plan.", views.RunView,
          body=parameters.PLAN, statuses=(201,), errors=(404,), body_bytes=limits.SUITE_BYTES),
    Route("GET", "/v1/suites", Action.READ, with_etag(Ledger.suites, "suites"),
          "List the suites, with their corrections and the runs affected.", views.SuitePage,
          query=parameters.PAGE, tagged=True),
    Route("GET", "/v1/runs", Action.LOOK, handlers.runs,
          "List the runs.", views.RunPage,
          query=parameters.RUNS, formats=LIST_FORMATS, tagged=True),
    Route("GET", _RUN, Action.LOOK, with_etag(Ledger.run),
          "Show a run's state and counts.", views.RunView, tagged=True),

    # Collecting
    Route("GET", f"{_RUN}/trials", Action.LOOK, handlers.trials,
          "List a run's trials, with the prompt.", views.TrialPage,
          query=parameters.TRIALS, formats=LIST_FORMATS, tagged=True),
    Route("POST", f"{_TRIAL}/attempts", Action.RESPOND, Ledger.start_attempt,
          "Start an attempt, which claims the trial.", views.AttemptView,
          body=parameters.ATTEMPT, statuses=(201,)),
    Route("POST", f"{_TRIAL}/failures", Action.RESPOND, Ledger.fail_attempt,
          "Record that an attempt failed.", views.AttemptView,
          body=parameters.FAILURE, statuses=(201,), body_bytes=_WITH_ESCAPES),
    Route("PUT", f"{_TRIAL}/response", Action.RESPOND, handlers.respond,
          "Record a response: 201 if it is new, valid or not; 200 for the same bytes again.",
          views.Receipt, query=parameters.RESPONSE, body=_RESPONSE, statuses=(201, 200),
          body_bytes=limits.RESPONSE_BYTES, records_oversize=True),
    Route("POST", f"{_RUN}/responses", Action.RESPOND, handlers.respond_many,
          "Record a batch of responses.", views.Batch,
          query=parameters.BATCH, body=_BATCH, body_bytes=limits.BATCH_BYTES),
    Route("POST", f"{_RUN}/rejections", Action.RESPOND, Ledger.stop_import,
          "Record that an import was stopped, and why.", views.RunView,
          body=parameters.REJECTION, statuses=(201,), body_bytes=_WITH_ESCAPES),

    # Concluding
    Route("POST", f"{_RUN}/seal", Action.OPERATE, Ledger.seal,
          "End collection, for good.", views.RunView),
    Route("POST", f"{_RUN}/score", Action.OPERATE, handlers.score,
          "Store a sealed run's report, and return it.", views.ReportView, query=parameters.SCORE),
    Route("POST", f"{_RUN}/rescore", Action.OPERATE, Ledger.rescore,
          "Judge a run's responses anew as a derived run, and return its report.", views.ReportView,
          body=parameters.RESCORE, statuses=(201,)),
    Route("POST", f"{_RUN}/close", Action.OPERATE, Ledger.close,
          "Mark a scored run as final.", views.RunView),
    Route("POST", f"{_RUN}/abandon", Action.OPERATE, Ledger.abandon,
          "Give a run up. It stays in sight.", views.RunView, body=parameters.REASON),
    Route("POST", f"{_RUN}/retract", Action.OPERATE, Ledger.retract,
          "Mark a scored run as withdrawn.", views.RunView, body=parameters.REASON),
    Route("POST", f"{_RUN}/annotations", Action.ANNOTATE, Ledger.annotate,
          "Record a later judgment on a run or a trial.", views.Recorded,
          body=parameters.ANNOTATION, statuses=(201,)),
    Route("POST", f"{_RUN}/redactions", Action.OPERATE, Ledger.redact,
          "Erase a response, an attachment or inputs, on the record.", views.Recorded,
          body=parameters.REDACTION, statuses=(201,)),

    # Reading
    Route("GET", f"{_RUN}/report", Action.READ, handlers.report,
          "Show a run's report.", views.ReportView,
          query=parameters.REPORT, errors=(409,), formats=REPORT_FORMATS, tagged=True),
    Route("GET", f"{_RUN}/findings", Action.READ, handlers.findings,
          "List a report's per-trial records that match every filter.", views.FindingPage,
          query=parameters.FINDINGS, errors=(409,), formats=LIST_FORMATS, tagged=True),
    Route("GET", f"{_RUN}/responses", Action.EXAMINE, with_etag(Ledger.responses, "responses"),
          "List the responses of a run that is no longer open.", views.ResponsePage,
          query=parameters.RESPONSES, errors=(409,), tagged=True),
    Route("GET", _TRIAL, Action.READ, with_etag(Ledger.trial),
          "Show all that is kept about a trial of a run that is no longer open.", views.TrialDetail,
          errors=(409,), tagged=True),
    Route("GET", f"{_RUN}/rejections", Action.READ, with_etag(Ledger.rejections, "rejections"),
          "List a run's refused submissions.", views.RejectionPage,
          query=parameters.PAGE, tagged=True),
    Route("GET", "/v1/comparison", Action.READ, with_etag(Ledger.compare),
          "Compare two runs on the same cases.", Comparison,
          query=parameters.COMPARISON, errors=(404, 409), tagged=True),
    Route("POST", f"{_RUN}/gate", Action.READ, Ledger.gate,
          "Hold a report against limits, and any that its plan froze. Nothing is recorded.",
          views.GateResult, body=parameters.GATE),
    Route("GET", "/metrics", Action.READ, handlers.metrics,
          "Show the ledger's counts to Prometheus.", _METRICS),

    # Auditing
    Route("GET", "/v1/ledger", Action.LOOK, Ledger.identity,
          "Show the ledger's name and public key.", views.Identity),
    Route("GET", "/v1/checkpoint", Action.LOOK, handlers.checkpoint,
          "Show the signed checkpoint.", _CHECKPOINT),
    Route("GET", "/v1/proofs/inclusion", Action.LOOK, Ledger.inclusion_proof,
          "Prove that an event is in a tree.", views.InclusionProof, query=parameters.INCLUSION),
    Route("GET", "/v1/proofs/consistency", Action.LOOK, Ledger.consistency_proof,
          "Prove that one tree extends another.", views.ConsistencyProof,
          query=parameters.CONSISTENCY),
    Route("GET", "/v1/events", Action.AUDIT, feed.events,
          "List the events, or wait for more. Last-Event-ID takes the place of `after`.",
          views.EventPage,
          query=parameters.EVENTS, errors=(404,), formats=EVENT_FORMATS, tagged=True),
    Route("GET", "/v1/blobs/{id}", Action.AUDIT, handlers.blob,
          "Download a blob.", _BLOB),
    Route("GET", "/v1/bundle", Action.AUDIT, handlers.export,
          "Download a bundle.", _BUNDLE, query=parameters.BUNDLE, errors=(404,)),

    # Operating
    Route("POST", "/v1/rebuild", Action.OPERATE, Ledger.rebuild,
          "Make the projections again from the events.", views.Rebuilt),
    Route("POST", "/v1/tokens", Action.OPERATE, Ledger.create_token,
          "Create a token. Its secret is shown only here.", views.TokenView,
          body=parameters.TOKEN, statuses=(201,)),
    Route("GET", "/v1/tokens", Action.OPERATE, Ledger.tokens,
          "List the tokens, without their secrets.", views.TokenPage, query=parameters.TOKENS),
    Route("POST", "/v1/tokens/{id}/revoke", Action.OPERATE, handlers.revoke_token,
          "Revoke a token.", views.Recorded),
    Route("GET", "/openapi.json", None, handlers.openapi,
          "Describe this API.", _OPENAPI),
    Route("GET", "/v1/schemas/{id}", None, handlers.schema,
          "Show the JSON Schema of a suite, case, event, report or finding.", _SCHEMA),
    Route("GET", "/healthz", None, handlers.health,
          "Show that the server is up.", handlers.Health),
)
# fmt: on

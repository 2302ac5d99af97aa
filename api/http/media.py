"""The bodies that are not one of the ledger's own views."""

from .route import Media

_JSON = "application/json"
_BYTES = "application/octet-stream"

SUITE = Media(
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
RESPONSE = Media(_BYTES, "The response's exact bytes, under any Content-Type.")
BATCH = Media(
    "application/jsonl",
    "One object a line: `trial` (or, in a retrospective run, `case` and `repetition`), `text` or "
    "`base64`, and optionally `attempt` and `attachments`. Any Content-Type will do.",
    {"type": "string"},
    other_types=("text/plain",),
)
REPORT = Media(
    _JSON,
    "The stored report, whose keys depend on the protocol, with its `context` as of now.",
    {
        "type": "object",
        "properties": {
            "planned_trials": {"type": "integer"},
            "status_counts": {"$ref": "#/components/schemas/Counts"},
            "context": {"$ref": "#/components/schemas/Context"},
            "trials": {"type": "array", "items": {"type": "object"}},
        },
        "required": ["planned_trials", "status_counts", "context"],
    },
)
COMPARISON = Media(
    _JSON,
    "A minus B: `difference`, `interval` and `flipped`, or `tracks` for two reflection runs.",
    {
        "type": "object",
        "properties": {
            "a": {"type": "object"},
            "b": {"type": "object"},
            "difference": {"type": "number"},
            "interval": {"type": "array", "items": {"type": "number"}},
            "flipped": {"type": "array", "items": {"type": "object"}},
            "tracks": {"type": "object"},
            "plan_differences": {"type": "array", "items": {"type": "object"}},
        },
        "required": ["a", "b", "plan_differences"],
    },
)
METRICS = Media("text/plain", "Prometheus's text format, version 0.0.4.", {"type": "string"})
CHECKPOINT = Media("text/plain", "A C2SP signed note, in UTF-8.", {"type": "string"})
BLOB = Media(_BYTES, "32 bytes of salt, then the content. The id is the SHA-256 of both.")
BUNDLE = Media("application/zip", "A bundle, for `evidence-ledger verify`.")
OPENAPI = Media(_JSON, "This document.", {"type": "object"})

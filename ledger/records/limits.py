"""Every size and count that the ledger refuses to exceed."""

MIB = 1024 * 1024

# These are part of format 1: replay applies them to old events, so they never change.
RESPONSE_BYTES = MIB
BLOB_BYTES = MIB
EVENT_BYTES = MIB
JSON_DEPTH = 64
JSON_NUMBER_CHARACTERS = 1000
KEPT_REJECTIONS = 8
ATTEMPTS_PER_TRIAL = 1000

# These apply only to what arrives, never in replay, so they may be raised.
ATTACHMENTS = 16
ATTACHMENT_BYTES = 16 * MIB
INPUT_BYTES = 8 * MIB
PROMPT_BYTES = MIB
SCHEMA_BYTES = MIB
NAME_CHARACTERS = 256
LABELS = 256
CASES = 2_000_000
TRIALS = 2_000_000
BATCH_LINES = 10_000
BATCH_BYTES = 64 * MIB
SUITE_BYTES = 512 * MIB
REQUEST_BYTES = MIB
PAGE_DEFAULT = 1000
PAGE_ITEMS = 10_000
PAGE_BYTES = 16 * MIB

"""A report as one HTML file, with no script, that asks the network for nothing."""

import base64
from hashlib import sha256
from typing import Any

from markupsafe import Markup

from evidence_ledger.records.strict_json import JsonObject

from ..client.connection import Connection
from ..render.markup import static
from .summary import summary
from .visit import render

MOST_TRIALS = 1000


def html_report(ledger: Connection, run: str) -> str:
    """It holds no input and no response, so it can be shared where those cannot."""
    values = summary(ledger, ledger.run(run), reported=True)
    style = static("style.css")
    return render(
        "offline.html",
        **values,
        records=_telling_records(ledger, values["report"]),
        style=Markup(style.decode()),
        style_hash=base64.b64encode(sha256(style).digest()).decode(),
    )


def _telling_records(ledger: Connection, report: JsonObject) -> list[JsonObject]:
    """Each kind of failure gets a share of the room, so that none crowds out another."""
    counts, agreements = report["status_counts"], report.get("agreements")
    kinds: list[tuple[int, dict[str, Any]]] = [
        (counts["invalid"], {"status": "invalid"}),
        (counts["missing"], {"status": "missing"}),
    ]
    if agreements is None:
        kinds.append((counts["valid"], {"status": "valid"}))
    else:
        kinds.append((counts["valid"] - agreements, {"status": "valid", "agrees": False}))
        kinds.append((agreements, {"status": "valid", "agrees": True}))
    records: list[JsonObject] = []
    for place, (count, wanted) in enumerate(kinds, 1):
        reserved = sum(min(later, MOST_TRIALS // len(kinds)) for later, _ in kinds[place:])
        if limit := min(count, MOST_TRIALS - len(records) - reserved):
            records += ledger.findings(report["run"], limit=limit, **wanted)["findings"]
    return records

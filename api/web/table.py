"""Every page behind the sign-in, with the action that its visitor's role must allow."""

from collections.abc import Callable
from dataclasses import dataclass

from flask import Response

from evidence_ledger.records.access import Action

from . import pages, reference, reviewing


@dataclass(frozen=True, slots=True)
class Page:
    method: str
    path: str
    action: Action
    view: Callable[..., Response]


PAGES = (
    Page("GET", "/", Action.LOOK, pages.runs),
    Page("GET", "/runs/{run}", Action.LOOK, pages.run),
    Page("GET", "/runs/{run}/report.html", Action.READ, pages.saved_report),
    Page("GET", "/runs/{run}/trials", Action.READ, pages.trials),
    Page("GET", "/runs/{run}/trials/{trial}", Action.READ, pages.trial),
    Page("GET", "/runs/{run}/trials/{trial}/response", Action.READ, pages.saved_response),
    Page("GET", "/runs/{run}/rejections", Action.READ, pages.rejections),
    Page("GET", "/runs/{run}/packets", Action.RESPOND, reviewing.packets),
    Page("GET", "/runs/{run}/packets/{trial}", Action.RESPOND, reviewing.packet),
    Page("POST", "/runs/{run}/packets/{trial}", Action.RESPOND, reviewing.judge),
    Page("GET", "/compare", Action.READ, pages.compare),
    Page("GET", "/log", Action.AUDIT, pages.log),
    Page("GET", "/reference", Action.LOOK, reference.reference),
)

"""Issuing tokens and recognising their secrets, which are kept hashed and outside the log."""

from hashlib import sha256

from ..records.access import Action, Grant, Role
from ..records.events import later
from ..records.views import TokenView
from ..runs import access
from ..store.database import Snapshot
from ..store.log import damaged
from . import arguments, views
from .transaction import Transaction

_LONGEST_LIFE = 100 * 365 * 24 * 3600


def create(transaction: Transaction, role: Role, run: str | None, life: int | None) -> TokenView:
    expires = None
    if life is not None:
        arguments.within("expires_in", life, 1, _LONGEST_LIFE)
        expires = later(transaction.now, life)
    token_id = transaction.random(8).hex()
    secret = "elt_" + transaction.random(32).hex()
    transaction.record(access.grant(transaction.state, token_id, role, run, expires))
    transaction.log.add_secret(_digest(secret), token_id)
    return {**views.of_grant(Grant(token_id, role, run, expires)), "token": secret}


def grant_of(snapshot: Snapshot, secret: str, action: Action, run: str | None, now: str) -> Grant:
    """The secret's grant. It raises unless that allows `action`."""
    token_id = snapshot.log.token_of(_digest(secret))
    grant = access.allow(snapshot.state, token_id or "", action, run, now)
    if grant is None:
        raise damaged("a secret is stored for the local operator, who has no token")
    return grant


def _digest(secret: str) -> bytes:
    return sha256(secret.encode(errors="replace")).digest()

"""The rules of tokens: granting and revoking them, and what each may do."""

from ..protocols import registry
from ..records.access import ACTIONS, Action, Grant, Role
from ..records.errors import Forbidden, InvalidInput, NotFound, Refused, Unauthenticated, quoted
from ..records.events import LOCAL, RUN_NAME, Draft, EventType
from .state import State

_NEEDED = {
    EventType.TRIAL_STARTED: Action.RESPOND,
    EventType.TRIAL_FAILED: Action.RESPOND,
    EventType.RESPONSE_RECEIVED: Action.RESPOND,
    EventType.SUBMISSION_REJECTED: Action.RESPOND,
    EventType.RUN_ANNOTATED: Action.ANNOTATE,
}


def allow(state: State, actor: str, action: Action, run: str | None, now: str) -> Grant | None:
    """Refuse unless the actor may do this now. Returns its grant, or None for a local actor."""
    if actor == LOCAL:
        return None
    grant = state.grant(actor)
    if grant is None:
        raise Unauthenticated("unknown_token", "The token is not one of this ledger's.")
    if grant.revoked:
        raise Unauthenticated("token_revoked", "The token has been revoked.")
    if grant.expires and now >= grant.expires:
        raise Unauthenticated("token_expired", f"The token expired at {grant.expires}.")
    if action not in ACTIONS[grant.role]:
        roles = " or ".join(role for role in Role if action in ACTIONS[role])
        raise Forbidden("wrong_role", f"This needs the role {roles}; the token's is {grant.role}.")
    if run is not None and grant.run not in (None, run):
        raise Forbidden("wrong_run", f'The token is tied to the run "{grant.run}".')
    if grant.role is Role.REVIEWER or (grant.role is Role.COLLECTOR and grant.run is None):
        found = None if run is None else state.run(run)
        protocol = found and registry.nearest(found.plan.protocol, found.plan.scorer)
        # A grader's inputs hold references, and its replies are the candidate's grades.
        if protocol and protocol.is_grading and grant.run is None:
            raise Forbidden("wrong_run", f'Run "{run}" grades another, so it needs its own token.')
        if protocol and grant.role is Role.REVIEWER:
            _allow_reviewer(grant, action, protocol.is_blind)
    return grant


def _allow_reviewer(grant: Grant, action: Action, is_blind: bool) -> None:
    if action is Action.RESPOND and not is_blind:
        raise Forbidden("wrong_role", "A reviewer's token answers only the trials of a review.")
    # The responses of other runs would show which arm an answer in a packet came from.
    if action is Action.EXAMINE and (is_blind or grant.run is None):
        raise Forbidden(
            "wrong_role",
            "A reviewer's token shows responses only of the run that it is tied to, "
            "and never those of a blind review.",
        )


def allow_event(state: State, actor: str, draft: Draft, now: str) -> None:
    """Refuse unless the actor may record this event."""
    allow(state, actor, _NEEDED.get(draft.type, Action.OPERATE), draft.run, now)


def grant(state: State, token_id: str, role: Role, run: str | None, expires: str | None) -> Draft:
    if run is not None and role not in (Role.COLLECTOR, Role.REVIEWER):
        raise InvalidInput(
            "invalid_token", "run: only a collector's or reviewer's token can be tied to a run."
        )
    if run is not None and not RUN_NAME.fullmatch(run):
        raise InvalidInput("invalid_token", f"run: {quoted(run)} cannot be the name of a run.")
    if state.grant(token_id):
        raise Refused("token_exists", f"The token id {token_id} is already in use.")
    data = {"token": token_id, "role": role, "run": run, "expires": expires}
    return Draft(EventType.ACCESS_GRANTED, None, data)


def revoke(state: State, token_id: str) -> Draft:
    found = state.grant(token_id)
    if found is None:
        raise NotFound(
            "unknown_token", "No token has that id. List them: evidence-ledger token list"
        )
    if found.revoked:
        raise Refused("token_revoked", f"The token {token_id} is already revoked.")
    return Draft(EventType.ACCESS_REVOKED, None, {"token": token_id})

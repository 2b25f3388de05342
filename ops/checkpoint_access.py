"""The one file that a model may use during a run, if its caller has named one.

A caller's path never comes to an op by way of the model. The interpreter takes it from the call's arguments, and grants
it here for the length of that call. An op opens only the granted path, and only if its own input says the same.
So it does not matter how a model came by a string: it can agree with its caller, or be refused.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Literal

from flatlite.schema.model import Model

if TYPE_CHECKING:
    from flatlite.schema.checkpoint import Checkpoint

Action = Literal["save", "restore"]


class Grant:
    """Permission for one model to save to one file, or to restore from it."""

    def __init__(self, model: Model, action: Action, path: bytes) -> None:
        self.model = model
        self.action = action
        self.path = path
        self.checkpoint: Checkpoint | None = None  # once it is read, so that all of a run's ops see the same contents


_present: ContextVar[Grant | None] = ContextVar("grant", default=None)


@contextmanager
def granted(grant: Grant) -> Iterator[None]:
    """Let the ops that this thread runs inside the block use the file."""
    token = _present.set(grant)
    try:
        yield
    finally:
        _present.reset(token)


def present_grant(model: Model, action: Action) -> Grant | None:
    """What the present call lets this model do, if that is `action`. A model that a custom op runs inherits nothing."""
    grant = _present.get()
    if grant and grant.model is model and grant.action == action:
        return grant
    return None

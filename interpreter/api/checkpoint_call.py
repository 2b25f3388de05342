"""Calling a signature that saves or restores a checkpoint, which is the only time that a model may use a file.

A model's ops cannot show that its caller means a string as a path: a hostile classifier could pass its text to `Save`.
So permission depends on what the caller wrote, which is the signature's key. That must say "save" or "restore".
The call must also have only one string, so that the model has no choice among several.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError
from flatlite.interpreter.api.arguments import as_array
from flatlite.interpreter.api.session import Session
from flatlite.interpreter.execute.state import Resources
from flatlite.interpreter.memory.arena import enough_memory
from flatlite.ops.checkpoint_access import Action, Grant, granted
from flatlite.schema.model import Model, Signature, Tensor

# By the first word of a signature's key, as in "save" or "load_weights".
_ACTIONS: dict[str, Action] = {"save": "save", "restore": "restore", "load": "restore"}
_OPS = {"save": ("Save", "SaveSlices"), "restore": ("Restore", "RestoreSlice")}  # with or without "Flex"


class CheckpointCall(NamedTuple):
    """How to call a signature that may use a checkpoint."""

    action: Action
    path_index: int  # of the input tensor that is the path

    def run(self, session: Session, values: Mapping[int, Any], outputs: Sequence[int]) -> list[Any]:
        """Run the session with permission to use the caller's file. A restore that fails changes no variable."""
        loaded = session.loaded
        tensors = session.subgraph.tensors
        feed = {index: as_array(value, tensors[index]) for index, value in values.items() if index != self.path_index}
        feed[self.path_index] = _as_path(values[self.path_index], tensors[self.path_index])
        grant = Grant(loaded.model, self.action, feed[self.path_index].item())
        with loaded.lock, enough_memory():
            # Allocating runs the model's initialiser, which gets no file, and must not be undone with a failed restore.
            session.allocate({index: array.shape for index, array in feed.items()})
            protection = _restoring(loaded.resources) if self.action == "restore" else nullcontext()
            with granted(grant), protection:
                return session.call(feed, outputs)


def checkpoint_call(model: Model, signature: Signature) -> CheckpointCall | None:
    """How to call the signature, if it may use a checkpoint. None for any other."""
    action = _ACTIONS.get(signature.key.partition("_")[0])
    # A model's only signature can be called without its key, so there the key does not show what the caller means.
    if action is None or len(model.signatures) == 1:
        return None
    tensors = model.subgraphs[signature.subgraph].tensors
    string_inputs = [index for index in signature.inputs.values() if tensors[index].type == "STRING"]
    names = {name.removeprefix("Flex") for name in model.op_names}
    if len(string_inputs) != 1 or names.isdisjoint(_OPS[action]):
        return None
    return CheckpointCall(action, string_inputs[0])


@contextmanager
def _restoring(resources: Resources) -> Iterator[None]:
    """Keep the variables' shapes inside the block, and put all resources back as they were if it fails.

    A model assigns each variable as soon as it has read it, so a fault may show only after some have changed.
    """
    from flatlite.ops.builtin.resources import Variable  # ops are imported on demand

    before = resources.save()
    variables = [resource for resource in resources.live() if isinstance(resource, Variable)]
    try:
        for variable in variables:
            variable.is_being_restored = True
        yield
    except BaseException:
        resources.roll_back(before)
        raise
    finally:
        for variable in variables:
            variable.is_being_restored = False


def _as_path(value: Any, tensor: Tensor) -> Array:
    """The caller's path as an array of one string. Besides such an array, it may be a `str`, `bytes` or a `Path`."""
    if isinstance(value, os.PathLike):
        value = os.fsencode(value)
    array = as_array(value, tensor)
    if array.size != 1:
        raise ArgumentError(f"tensor {tensor.name!r} is a checkpoint's path, so it takes one string, not {array.size}")
    path = array.item()
    if not _is_file_name(path):
        raise ArgumentError(f"tensor {tensor.name!r} is a checkpoint's path, but {path!r} cannot name a file")
    return array


def _is_file_name(path: bytes) -> bool:
    try:
        name = os.path.basename(os.fsdecode(path))
    except UnicodeError:  # Windows takes only UTF-8
        return False
    return name not in ("", ".", "..") and b"\0" not in path

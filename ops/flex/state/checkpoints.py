"""Checkpoints, in a file that the caller names. `ops/checkpoint_access.py` says how a model is held to that file."""

import os
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

from flatlite.base.arrays import Array
from flatlite.base.errors import OpError
from flatlite.ops.checkpoint_access import Action, Grant, present_grant
from flatlite.ops.contract import Prepared, Spec, require
from flatlite.ops.flex.state.checkpoint_files import load, naming_file, store
from flatlite.ops.flex.string_arrays import check_text, require_strings, text_bytes
from flatlite.ops.graph import Context
from flatlite.ops.registry import foreign_op
from flatlite.schema.checkpoint import VALUE_FIELDS, shown_name
from flatlite.schema.storage import dtype_of

MAX_NAMES_SHOWN = 5


class Save(NamedTuple):
    """The record of an op that writes tensors to a checkpoint."""

    context: Context
    types: list[str]  # of the tensors
    takes_slices: bool  # an input after the names says which slice of a larger tensor each one is

    def run(self, path: Array, names: Array, *arrays: Array, state: Any) -> None:
        grant = _grant_for(self.context, "save", path)
        if self.takes_slices:
            _require_whole(arrays[0])
            arrays = arrays[1:]
        require(names.size == len(arrays), f"it has {names.size} names for {len(arrays)} tensors")
        for type in self.types:
            require(type in VALUE_FIELDS, f"a checkpoint cannot hold {type}, only {', '.join(VALUE_FIELDS)}")

        # A string may be one long object many times over, so text is counted before any of it is copied.
        for strings in (names, *arrays):
            if strings.dtype == object:
                check_text(self.context, strings.size, text_bytes(strings))
        tensors: dict[bytes, Array] = {}
        for name, array in zip(names.flat, arrays, strict=True):
            require(name not in tensors, f"it saves two tensors as {shown_name(name)}")
            tensors[name] = array
        store(_file_of(grant), tensors, self.context.limits)


class Restore(NamedTuple):
    """The record of an op that reads one tensor from a checkpoint."""

    context: Context
    type: str

    def run(self, path: Array, name: Array, slices: Array | None = None, *, state: Any) -> Array:
        grant = _grant_for(self.context, "restore", path)
        if slices is not None:
            _require_whole(slices)
        require(name.size == 1, f"it restores one tensor, but has {name.size} names")
        file = _file_of(grant)
        if grant.checkpoint is None:
            grant.checkpoint = load(file, self.context.limits)

        shown = shown_name(name.item())
        tensor = grant.checkpoint.tensors.get(name.item())
        if tensor is None:
            held = _some_names(list(grant.checkpoint.tensors))
            raise OpError(f"the checkpoint {str(file)!r} has no tensor {shown}: it holds {held}")
        require(
            tensor.type == self.type,
            f"the checkpoint {str(file)!r} holds {shown} as {tensor.type}, but the model restores it as {self.type}",
        )
        self.context.check_size(Spec(tensor.shape, dtype_of(tensor.type)), f"the checkpoint's tensor {shown}")
        if tensor.type == "STRING":
            check_text(self.context, prod(tensor.shape), 0)
        with naming_file("read", file):
            return grant.checkpoint.read(tensor)


@foreign_op("FlexSave")
def save(path: Spec, names: Spec, *tensors: Spec, context: Context) -> Prepared:
    """Write the tensors to a checkpoint, under these names."""
    require_strings(path, names)
    return _unfolded(Save(context, [tensor.stored_type for tensor in tensors], takes_slices=False), [])


@foreign_op("FlexSaveSlices")
def save_slices(path: Spec, names: Spec, slices: Spec, *tensors: Spec, context: Context) -> Prepared:
    """As `Save`, provided that each slice is empty, which stands for a whole tensor."""
    require_strings(path, names, slices)
    return _unfolded(Save(context, [tensor.stored_type for tensor in tensors], takes_slices=True), [])


@foreign_op("FlexRestore")
def restore(path: Spec, name: Spec, *, out: Spec, context: Context) -> Prepared:
    """Read the tensor of that name from a checkpoint. It has whatever shape it was saved with."""
    require_strings(path, name)
    return _unfolded(Restore(context, out.stored_type), [out])


@foreign_op("FlexRestoreSlice")
def restore_slice(path: Spec, name: Spec, slices: Spec, *, out: Spec, context: Context) -> Prepared:
    """As `Restore`, provided that the slice is empty, which stands for the whole tensor."""
    require_strings(slices)
    return restore(path, name, out=out, context=context)


def _unfolded(op: Save | Restore, outputs: list[Spec]) -> Prepared:
    """An op with state is never folded, so this one runs only during a call, even if all its inputs are constants."""
    return Prepared(op, outputs, state=[Spec(())], dynamic=True)


def _grant_for(context: Context, action: Action, path: Array) -> Grant:
    """The caller's permission to use the file that an op asks for. Without it, the op is refused."""
    grant = present_grant(context.model, action)
    if grant is None:
        raise OpError(
            f"a model may not open files of its own accord. It may {action} a checkpoint only in a call such as "
            f"interpreter.get_signature_runner({action!r})(checkpoint_path=...), whose one string input is the path, "
            "and only if that is not its sole signature"
        )
    require(
        path.size == 1 and path.item() == grant.path,
        "a model may not choose a file: its path is not the one that the caller gave, unchanged",
    )
    context.limits.check("checkpoint_bytes", 1, "using any file")
    return grant


def _file_of(grant: Grant) -> Path:
    return Path(os.fsdecode(grant.path))


def _require_whole(slices: Array) -> None:
    require(not any(slices.flat), "slices of a tensor are not supported: save and restore each tensor whole")


def _some_names(names: list[bytes]) -> str:
    """The first few of a checkpoint's names, for a message."""
    shown = ", ".join(map(shown_name, names[:MAX_NAMES_SHOWN])) or "none"
    if len(names) > MAX_NAMES_SHOWN:
        return f"{shown} and {len(names) - MAX_NAMES_SHOWN:,} more"
    return shown

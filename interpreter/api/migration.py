"""Opening the pickles of earlier releases.

Formats 1 and 2 have no version, and one layout. They hold live objects of internal classes, which unpickling fills with
the fields of that time, whatever the class has today. So only those fields are read here, and no method is called.
`flatlite.compat.old_pickles` lets `pickle` find the classes whose modules have moved.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from flatlite.base.arrays import Array
from flatlite.interpreter.execute.program import Program


class Snapshot(NamedTuple):
    """A session, as formats 1 and 2 hold it."""

    resized: dict[int, tuple[int, ...]]
    memory: list[Array] | None  # None before allocation


def from_formats_1_and_2(old: dict[str, Any]) -> dict[str, Any]:
    """The same interpreter in format 3, but for its sessions' arrays, which `fill_memory` sorts out later."""
    attributes = dict(old["attributes"])
    arguments = attributes.pop("_arguments")
    resources, initialisers = old["resources"]
    return {
        "format": 3,
        "content": old["content"],
        "arguments": arguments,
        "attributes": attributes,
        "resources": {key: _resource(key[0], vars(resource)) for key, resource in resources.items()},
        "initialisers": initialisers,
        "entry_states": {},
        "called_states": {},
        "sessions": {index: _session(*snapshot) for index, snapshot in old["entries"].items()},
    }


def _resource(kind: str, fields: dict[str, Any]) -> dict[str, Any]:
    """What a resource would save today, from the fields that it had then."""
    if kind == "variable":
        has_value = fields["_is_assigned"] or fields["_is_pinned"]
        return {"value": fields["_array"] if has_value else None, "layouts": list(fields["layouts"])}
    if kind == "table":
        return {"entries": fields["_entries"]}
    return {"entries": fields["entries"], "is_ready": fields["is_ready"]}


def _session(resized: dict[int, tuple[int, ...]], memory: list[Array] | None) -> dict[str, Any]:
    """A session in format 3.

    Those releases carried a new batch size through every RESHAPE, and the saved arrays have the shapes of that.
    """
    if memory is None:
        return {"resized": resized, "as_batch": False, "tensors": None}
    return {"resized": resized, "as_batch": True, "tensors": {}, "unlabelled_memory": memory}


def fill_memory(program: Program, memory: Sequence[Array]) -> None:
    """Copy an old pickle's list of arrays into a program: its inputs, its computed outputs, and then its state."""
    outputs = [spec for spec in program.outputs if spec.value is None and spec not in program.dynamic]
    for spec, array in zip((*program.inputs, *outputs, *program.state), memory, strict=True):
        program.arrays[spec][...] = array

"""Getting, setting and saving a loaded model's resource variables.

A variable normally comes into being when a graph that uses it is prepared. Here they are found in the file instead, and
their initialisers are run, so nothing has to be allocated or compiled first. Callers hold the model's lock.
"""

import os
from collections.abc import Mapping
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError, ArgumentTypeError, StateError
from flatlite.base.files import atomic_output
from flatlite.interpreter.api.arguments import as_array
from flatlite.interpreter.execute.loaded_model import LoadedModel
from flatlite.ops.builtin.resources import Variable, variable_in
from flatlite.schema import read_model
from flatlite.schema.initial_values import with_initial_values
from flatlite.schema.model import Tensor
from flatlite.schema.storage import type_of
from flatlite.schema.validator import validate
from flatlite.schema.variables import ModelVariables
from flatlite.schema.writer import write_model


class NamedVariables:
    """A loaded model's resource variables by name. Making one runs the initialisers that have not run yet."""

    def __init__(self, loaded: LoadedModel) -> None:
        self._loaded = loaded
        self._in_file = ModelVariables(loaded.model)
        self._live = {name: variable_in(loaded, *variable) for name, variable in self._in_file.by_name.items()}
        self._run_initialisers()

    def get(self) -> dict[str, Array]:
        """A copy of each variable that has a value."""
        return {name: value.copy() for name, value in self._present_values().items()}

    def set(self, values: Mapping[str, Any]) -> None:
        """Check all the values, and only then assign them."""
        if not isinstance(values, Mapping):
            raise ArgumentTypeError(f"the variables must be a dict of arrays by name, not {type(values).__name__}")
        checked = {name: self._checked(name, value) for name, value in values.items()}
        for name, array in checked.items():
            self._live[name].overwrite(array)

    def model_file(self) -> bytes:
        """The bytes of the model's file, with the present values as the variables' first ones."""
        loaded = self._loaded
        values = {self._in_file.by_name[name]: value for name, value in self._present_values().items()}
        # The loaded model will not do, since some of its tensors' types have been corrected.
        original = read_model(loaded.source.data, loaded.limits)
        model = with_initial_values(original, values)
        validate(model, loaded.limits)
        # The converter marks a file whose buffers follow the flatbuffer, and the mark must stay true.
        content = write_model(model, buffers_after="buffer_location" in model.metadata, limits=loaded.limits)
        loaded.source.verify()
        return content

    def _run_initialisers(self) -> None:
        """Run them now, so that no later CALL_ONCE overwrites what a user sets.

        A signature that does not call an initialiser may already have written one of its variables. That value stays.
        """
        pending = [index for index in self._in_file.initialisers if index not in self._loaded.initialisers]
        if not pending:
            return
        written = [(variable, variable.read().copy()) for variable in self._live.values() if variable.was_written]
        try:
            for index in pending:
                self._loaded.initialise_with(index)
        finally:
            for variable, value in written:
                variable.assign(value)

    def _present_values(self) -> dict[str, Array]:
        """The arrays themselves of the variables that have a value."""
        values = {name: variable.read() for name, variable in self._live.items() if variable.has_value}
        for name, value in values.items():
            if value.dtype == object and not all(isinstance(item, bytes) for item in value.flat):
                raise StateError(
                    f"variable {name!r} holds a tensor list or a handle, which is no array; "
                    "to keep it, pickle the interpreter"
                )
        return values

    def _checked(self, name: str, value: Any) -> Array:
        """`value` as an array, if it is fit for the variable `name`."""
        if name not in self._live:
            raise ArgumentError(f"there is no variable {name!r}: {self._hint(name)}")
        expected = self._expected(name, self._live[name])
        array = as_array(value, expected, "variable")
        if array.shape != expected.shape:
            raise ArgumentError(
                f"variable {name!r} expects shape {list(expected.shape)}, but was given {list(array.shape)}; "
                "its shape cannot be changed"
            )
        return array.astype(expected.dtype, copy=False)  # only the byte order may differ

    def _expected(self, name: str, variable: Variable) -> Tensor:
        """A tensor of the variable's shape and type: those of its value, or else those that the model gives it."""
        if variable.has_value:
            value = variable.read()
            return Tensor(name, value.shape, type_of(value.dtype))
        if len(variable.layouts) == 1:  # its ops are prepared, maybe for other shapes than the file's
            ((shape, dtype),) = variable.layouts
            return Tensor(name, shape, type_of(dtype))
        if declared := self._in_file.declared_like(self._in_file.by_name[name]):
            return replace(declared, name=name)
        raise StateError(
            f"variable {name!r} has no value yet, and the model does not give its shape: "
            "first run a signature that assigns it"
        )

    def _hint(self, wrong_name: object) -> str:
        """The end of the message for an unknown name. A model may have thousands, so it lists only the nearest."""
        if not self._live:
            return "the model has no resource variables"
        nearest = get_close_matches(str(wrong_name), self._live, cutoff=0)
        return f"the nearest of the model's {len(self._live)} are {nearest}"


def write_file(path: str | os.PathLike[str], content: bytes) -> None:
    """Write a file whole or not at all, even if the power fails: it may replace the only copy of the weights."""
    try:
        name = os.fsdecode(path)
    except TypeError:
        raise ArgumentTypeError(f"the path must be a str or a Path, not {type(path).__name__}") from None
    with atomic_output(name, binary=True) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())

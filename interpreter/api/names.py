"""The names by which `Interpreter.run` takes a subgraph's inputs and gives its outputs."""

from collections.abc import Mapping, Sequence
from typing import Any

from flatlite.base.errors import ArgumentError, ModelError
from flatlite.schema.model import Signature, Subgraph


class Results(dict[str, Any]):
    """Outputs by their tensors' names. Indexing also takes their names in the model's signatures."""

    __module__ = "flatlite"  # for pickles, which must name no internal module
    aliases: Mapping[str, str] = {}

    def __missing__(self, name: str) -> Any:
        if name not in self.aliases:
            raise KeyError(f"there is no output {name!r}, only {list(self)}")
        return self[self.aliases[name]]


def distinct_names(subgraph: Subgraph, indices: Sequence[int], noun: str) -> dict[str, int]:
    """A name for each of these tensors. They all differ, even where the file's are empty or repeated."""
    names: dict[str, int] = {}
    for position, index in enumerate(indices):
        name = subgraph.tensors[index].name or f"{noun}_{position}"
        while name in names:
            name += f"_{position}"
        names[name] = index
    return names


def check_signature(signature: Signature, subgraph: Subgraph) -> None:
    """Raise unless a signature names only inputs and outputs of its subgraph."""
    names_its_inputs = set(signature.inputs.values()).issubset(subgraph.inputs)
    names_its_outputs = set(signature.outputs.values()).issubset(subgraph.outputs)
    if not (names_its_inputs and names_its_outputs):
        raise ModelError(f"signature {signature.key!r} names a tensor that is not an input or output of its graph")


def output_names(subgraph: Subgraph) -> list[str]:
    """The keys of the subgraph's `Results`, in order."""
    return list(distinct_names(subgraph, subgraph.outputs, "output"))


class TensorNames:
    """Translates between a subgraph's inputs and outputs and their names, both the tensors' and the signatures'."""

    def __init__(self, subgraph: Subgraph, signatures: Sequence[Signature]) -> None:
        self._subgraph = subgraph
        self._input_indices: dict[str, int] = {}
        self._output_names = output_names(subgraph)
        self._output_aliases: dict[str, str] = {}
        name_of_output = dict(zip(subgraph.outputs, self._output_names, strict=True))
        for signature in signatures:
            for alias, index in signature.inputs.items():
                if index in subgraph.inputs:
                    self._input_indices[alias] = index
            for alias, index in signature.outputs.items():
                if index in name_of_output:
                    self._output_aliases[alias] = name_of_output[index]
        self._input_indices |= {subgraph.tensors[index].name: index for index in subgraph.inputs}

    def by_index(self, by_position: Sequence[Any], by_name: Mapping[str, Any]) -> dict[int, Any]:
        """A call's arguments by their tensors' indices. Raises unless each input is given exactly once."""
        inputs = self._subgraph.inputs
        if len(by_position) > len(inputs):
            raise ArgumentError(f"{len(by_position)} arrays were given, but {self._expected()}")
        values = dict(zip(inputs, by_position, strict=False))
        for name, value in by_name.items():
            if name not in self._input_indices:
                raise ArgumentError(f"there is no input {name!r}: {self._expected()}")
            if self._input_indices[name] in values:
                raise ArgumentError(f"input {name!r} was given twice")
            values[self._input_indices[name]] = value
        if len(values) < len(inputs):
            missing = [self._subgraph.tensors[index].name for index in inputs if index not in values]
            if missing:  # there need be none, since a file may list one tensor twice
                raise ArgumentError(f"no array was given for {missing}: {self._expected()}")
        return values

    def results(self, arrays: Sequence[Any]) -> Results:
        """The outputs under their names."""
        results = Results(zip(self._output_names, arrays, strict=True))
        results.aliases = self._output_aliases
        return results

    def _expected(self) -> str:
        """The end of an error's message, which lists every name of every input."""
        described = []
        for index in self._subgraph.inputs:
            names = [repr(name) for name, named in self._input_indices.items() if named == index]
            described.append(" or ".join(names))
        return f"the model's inputs are {', '.join(described) or 'none'}"

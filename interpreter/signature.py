"""Calling one of a model's named functions."""

from typing import Any, Protocol

from flatlite.base.errors import ArgumentError, ArgumentTypeError
from flatlite.interpreter.api.call import call
from flatlite.interpreter.api.details import Details
from flatlite.interpreter.api.names import check_signature
from flatlite.interpreter.api.session import Session
from flatlite.interpreter.execute.loaded_model import LoadedModel


class HasSessions(Protocol):
    """What a runner needs of an `Interpreter`, whose module imports this one."""

    _loaded: LoadedModel

    def _session(self, subgraph_index: int) -> Session: ...


class SignatureRunner:
    """Runs one signature. It shares its tensors with the interpreter, and may be called from many threads."""

    __module__ = "flatlite.interpreter"  # for pickles, which must name no internal module

    def __init__(self, interpreter: HasSessions | None = None, signature_key: str | None = None) -> None:
        from flatlite.interpreter.api.checkpoint_call import checkpoint_call

        if interpreter is None:
            raise ArgumentError("a SignatureRunner needs an interpreter: call interpreter.get_signature_runner(key)")
        signatures = {signature.key: signature for signature in interpreter._loaded.model.signatures}
        if not isinstance(signature_key, str) or signature_key not in signatures:
            raise ArgumentError(f"there is no signature {signature_key!r}: the model's are {sorted(signatures)}")
        signature = signatures[signature_key]
        self._interpreter = interpreter
        self._signature_key = signature_key
        self._subgraph_index = signature.subgraph
        self._inputs = dict(sorted(signature.inputs.items()))
        self._outputs = dict(sorted(signature.outputs.items()))
        self._session = interpreter._session(signature.subgraph)
        check_signature(signature, self._session.subgraph)
        self._checkpoint_call = checkpoint_call(interpreter._loaded.model, signature)

    def __call__(self, /, *by_position: Any, **inputs: Any) -> dict[str, Any]:
        """Resize, allocate and run. Returns a copy of each output by its name in the signature."""
        if by_position:
            raise ArgumentTypeError(f"a signature takes its inputs by name: {list(self._inputs)}")
        if inputs.keys() != self._inputs.keys():
            raise ArgumentError(
                f"signature {self._signature_key!r} takes {list(self._inputs)}, but was given {sorted(inputs)}"
            )
        values = {index: inputs[name] for name, index in self._inputs.items()}
        outputs = list(self._outputs.values())
        if self._checkpoint_call:
            results = self._checkpoint_call.run(self._session, values, outputs)
        else:
            results = call(self._session, values, outputs, resize_freely=True)
        return dict(zip(self._outputs, results, strict=True))

    def get_input_details(self) -> dict[str, Details]:
        return {name: self._session.details(index) for name, index in self._inputs.items()}

    def get_output_details(self) -> dict[str, Details]:
        return {name: self._session.details(index) for name, index in self._outputs.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._interpreter, self._signature_key)

"""LiteRT's `CompiledModel`, over an `Interpreter`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from flatlite.base.errors import ArgumentError, DelegateError, ModelError, StateError
from flatlite.base.limits import Limits
from flatlite.environment import Environment, EnvironmentOptions
from flatlite.hardware_accelerator import HardwareAccelerator
from flatlite.interpreter.api.arguments import MisfitError, as_index
from flatlite.interpreter.api.io_binding import Buffers, IoBinder
from flatlite.interpreter.api.names import distinct_names
from flatlite.interpreter.api.session import Session
from flatlite.interpreter.interpreter import Interpreter, OpResolverType, session_of
from flatlite.interpreter.memory.arena import enough_memory
from flatlite.jit.memory import aligned_bytes, guard_mode
from flatlite.ops.contract import Spec
from flatlite.options import CpuKernelMode, CpuOptions, GpuOptions, IntelOpenVinoOptions, Options, QualcommOptions
from flatlite.tensor_buffer import TensorBuffer, memory_of

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

__all__ = [
    "CompiledModel", "CpuKernelMode", "CpuOptions", "Environment", "EnvironmentOptions", "GpuOptions",
    "HardwareAccelerator", "IntelOpenVinoOptions", "Options", "QualcommOptions", "TensorBuffer",
]  # fmt: skip

PLACEHOLDER = "<placeholder signature>"  # the key of a model that has none
HOST_MEMORY = 1  # LiteRT's number for that kind of buffer


class LoadError(ModelError, RuntimeError):
    """Here LiteRT raises RuntimeError for a missing or damaged file."""


class Side(NamedTuple):
    """A signature's inputs, or its outputs."""

    noun: str
    session: Session
    tensors: Mapping[str, int]

    def name(self, position: int) -> str:
        return list(self.tensors)[as_index(position, len(self.tensors), self.noun, MisfitError)]

    def tensor(self, name: str) -> int:
        if name not in self.tensors:
            raise MisfitError(f"there is no {self.noun} {name!r}, only {list(self.tensors)}")
        return self.tensors[name]

    def spec(self, name: str) -> Spec:
        session, index = self.session, self.tensor(name)
        with session.loaded.lock:
            if index not in session.subgraph.inputs:
                session.allocate()  # its shape follows from those of the inputs
            return Spec(tuple(map(int, session.shape(index))), session.subgraph.tensors[index].dtype)

    def details(self, name: str) -> dict[str, Any]:
        spec = self.spec(name)
        # LiteRT calls an input by its place in the signature, and an output by its tensor.
        index = list(self.tensors).index(name) if self.noun == "input" else self.tensors[name]
        title = name if self.noun == "input" else self.session.subgraph.tensors[index].name
        return {"name": title, "index": index, "dtype": spec.dtype.name, "shape": list(spec.shape)}

    def requirements(self, position: int) -> dict[str, Any]:
        return {"buffer_size": self.spec(self.name(position)).nbytes, "supported_types": [HOST_MEMORY]}

    def buffer(self, name: str) -> TensorBuffer:
        spec = self.spec(name)
        if spec.dtype == object:
            raise MisfitError(f"a TensorBuffer cannot hold {self.noun} {name!r}, which is not numbers: use Interpreter")
        self.session.loaded.check_size(spec, f"{self.noun} {name!r}")
        with enough_memory():
            memory = aligned_bytes(spec.nbytes)
        if guard_mode():  # otherwise it is zeros, whose pages cost nothing until they are used
            memory.fill(0)
        return TensorBuffer(np.ndarray(spec.shape, spec.dtype, memory))

    def in_order(self, buffers: Mapping[str, TensorBuffer]) -> list[TensorBuffer]:
        if buffers.keys() != self.tensors.keys():
            raise MisfitError(f"the {self.noun}s are {list(self.tensors)}, but buffers were given for {list(buffers)}")
        return [buffers[name] for name in self.tensors]

    def loans(self, buffers: Sequence[TensorBuffer]) -> Buffers:
        if len(buffers) != len(self.tensors):
            raise MisfitError(f"the {self.noun}s are {list(self.tensors)}, but {len(buffers)} buffers were given")
        return list(zip(self.tensors.values(), map(memory_of, buffers), strict=True))


class BoundSignature(NamedTuple):
    key: str
    inputs: Side
    outputs: Side
    borrower: IoBinder

    @classmethod
    def of(cls, key: str, session: Session, inputs: Mapping[str, int], outputs: Mapping[str, int]) -> Self:
        return cls(key, Side("input", session, inputs), Side("output", session, outputs), IoBinder(session))

    def names(self) -> dict[str, list[str]]:
        return {"inputs": list(self.inputs.tensors), "outputs": list(self.outputs.tensors)}

    def run(self, inputs: Sequence[TensorBuffer], outputs: Sequence[TensorBuffer]) -> None:
        self.borrower.run(self.inputs.loans(inputs), self.outputs.loans(outputs))


class CompiledModel:
    """Runs a model's signatures on buffers that the caller keeps. Each is compiled when it is first needed."""

    def __init__(self, interpreter: Interpreter, environment: Environment) -> None:
        self.environment = environment
        main = session_of(interpreter)
        graph = main.subgraph
        inputs, outputs = distinct_names(graph, graph.inputs, "input"), distinct_names(graph, graph.outputs, "output")
        self._functions = [
            BoundSignature.of(
                signature.key, session_of(interpreter, signature.key), signature.inputs, signature.outputs
            )
            for signature in main.loaded.model.signatures
        ] or [BoundSignature.of(PLACEHOLDER, main, inputs, outputs)]

    @classmethod
    def from_file(
        cls,
        model_path: str | os.PathLike[str],
        hardware_accel: HardwareAccelerator | None = None,
        environment: Environment | None = None,
        options: Options | None = None,
        *,
        ops: Iterable[Any] = (),
        limits: Limits = Limits(),
    ) -> Self:
        interpreter = _interpreter(hardware_accel, options, model_path=model_path, ops=ops, limits=limits)
        return cls(interpreter, environment or Environment.create())

    @classmethod
    def from_buffer(
        cls,
        model_data: "ReadableBuffer",
        hardware_accel: HardwareAccelerator | None = None,
        environment: Environment | None = None,
        options: Options | None = None,
        *,
        ops: Iterable[Any] = (),
        limits: Limits = Limits(),
    ) -> Self:
        interpreter = _interpreter(hardware_accel, options, model_content=model_data, ops=ops, limits=limits)
        return cls(interpreter, environment or Environment.create())

    def run_by_name(
        self, signature_key: str, input_map: Mapping[str, TensorBuffer], output_map: Mapping[str, TensorBuffer]
    ) -> None:
        """A buffer that is both an input and an output, such as a language model's cache, is updated in place."""
        function = self._named(signature_key)
        function.run(function.inputs.in_order(input_map), function.outputs.in_order(output_map))

    def run_by_index(
        self, signature_index: int, input_buffers: Sequence[TensorBuffer], output_buffers: Sequence[TensorBuffer]
    ) -> None:
        self._numbered(signature_index).run(input_buffers, output_buffers)

    def create_input_buffer_by_name(self, signature_key: str, input_name: str) -> TensorBuffer:
        return self._named(signature_key).inputs.buffer(input_name)

    def create_output_buffer_by_name(self, signature_key: str, output_name: str) -> TensorBuffer:
        return self._named(signature_key).outputs.buffer(output_name)

    def create_input_buffers(self, signature_index: int) -> list[TensorBuffer]:
        inputs = self._numbered(signature_index).inputs
        return list(map(inputs.buffer, inputs.tensors))

    def create_output_buffers(self, signature_index: int) -> list[TensorBuffer]:
        outputs = self._numbered(signature_index).outputs
        return list(map(outputs.buffer, outputs.tensors))

    def resize_input_tensor(
        self, input_index: int, dims: Sequence[int], signature_index: int = 0, strict: bool = True
    ) -> None:
        function = self._numbered(signature_index)
        self.resize_input_tensor_by_name(function.key, function.inputs.name(input_index), dims, strict)

    def resize_input_tensor_by_name(
        self, signature_key: str, input_name: str, dims: Sequence[int], strict: bool = True
    ) -> None:
        inputs = self._named(signature_key).inputs
        with inputs.session.loaded.lock:
            inputs.session.resize(inputs.tensor(input_name), dims, strict)

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {function.key: function.names() for function in self._open()}

    def get_signature_by_index(self, index: int) -> dict[str, Any]:
        function = self._numbered(index)
        return {"key": function.key, **function.names()}

    def get_num_signatures(self) -> int:
        return len(self._open())

    def get_signature_index(self, key: str) -> int:
        return next((number for number, function in enumerate(self._open()) if function.key == key), -1)

    def get_input_tensor_details(self, signature_key: str) -> dict[str, dict[str, Any]]:
        inputs = self._named(signature_key).inputs
        return {name: inputs.details(name) for name in inputs.tensors}

    def get_output_tensor_details(self, signature_key: str) -> dict[str, dict[str, Any]]:
        outputs = self._named(signature_key).outputs
        return {name: outputs.details(name) for name in outputs.tensors}

    def get_input_buffer_requirements(self, input_index: int, signature_index: int = 0) -> dict[str, Any]:
        return self._numbered(signature_index).inputs.requirements(input_index)

    def get_output_buffer_requirements(self, output_index: int, signature_index: int = 0) -> dict[str, Any]:
        return self._numbered(signature_index).outputs.requirements(output_index)

    def is_fully_accelerated(self) -> bool:
        """Whether no op of any signature runs on NumPy."""
        sessions = [function.inputs.session for function in self._open()]
        with sessions[0].loaded.lock:
            return not any("numpy" in session.allocate().backends.values() for session in sessions)

    def close(self) -> None:
        self._functions = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _open(self) -> list[BoundSignature]:
        if not self._functions:
            raise StateError("the CompiledModel has been closed")
        return self._functions

    def _numbered(self, index: int) -> BoundSignature:
        return self._open()[as_index(index, len(self._functions), "signature", MisfitError)]

    def _named(self, key: str) -> BoundSignature:
        for function in self._open():
            if function.key == key:
                return function
        raise MisfitError(f"there is no signature {key!r}: the model's are {list(self.get_signature_list())}")


def _interpreter(accelerators: HardwareAccelerator | None, options: Options | None, **arguments: Any) -> Interpreter:
    if options is not None and accelerators is not None:
        raise ArgumentError("give either options or hardware_accel, not both")
    options = options or Options(HardwareAccelerator.CPU if accelerators is None else accelerators)
    if not options.hardware_accelerators & HardwareAccelerator.CPU:
        asked = HardwareAccelerator(options.hardware_accelerators).name or "no accelerator"
        raise DelegateError(
            f"flatlite runs models on the CPU, but {asked} was asked for: add | HardwareAccelerator.CPU"
        )
    cpu = options.cpu_options
    resolver = OpResolverType.BUILTIN_REF if cpu.kernel_mode == CpuKernelMode.REFERENCE else OpResolverType.AUTO
    try:
        threads = None if cpu.num_threads in (0, -1) else cpu.num_threads
        return Interpreter(num_threads=threads, experimental_op_resolver_type=resolver, **arguments)
    except ModelError as error:
        raise LoadError(str(error)) from error

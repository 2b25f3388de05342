"""LiteRT's `CompiledModel` API, which runs a model's signatures on buffers that the caller keeps.

This module only turns names and positions into tensors. An `Interpreter` loads the model, and the I/O binding in
`flatlite.interpreter.api.io_binding` runs it on the buffers' own memory.
"""

import copy
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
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

PLACEHOLDER_KEY = "<placeholder signature>"  # the signature key of a model that has no signatures
HOST_MEMORY = 1  # LiteRT's number for that kind of buffer


class LoadError(ModelError, RuntimeError):
    """A model that could not be loaded.

    It is a RuntimeError too, since that is what LiteRT's `CompiledModel` raises for a missing or damaged file.
    """


class SignatureTensors(NamedTuple):
    """A signature's inputs, or its outputs: finds them by name or position, and makes buffers for them."""

    noun: str  # "input" or "output"
    session: Session
    tensors: Mapping[str, int]  # each tensor's index in the subgraph, by its name in the signature

    def name(self, position: int) -> str:
        """The name of the tensor at a position in the signature."""
        return list(self.tensors)[as_index(position, len(self.tensors), self.noun, MisfitError)]

    def tensor(self, name: str) -> int:
        """The index in the subgraph of the tensor with this name."""
        if name not in self.tensors:
            raise MisfitError(f"there is no {self.noun} {name!r}, only {list(self.tensors)}")
        return self.tensors[name]

    def spec(self, name: str) -> Spec:
        """A tensor's present shape and dtype. Asking for an output's may compile the signature."""
        session = self.session
        index = self.tensor(name)
        with session.loaded.lock:
            if index not in session.subgraph.inputs:
                session.allocate()  # its shape follows from those of the inputs
            return Spec(tuple(map(int, session.shape(index))), session.subgraph.tensors[index].dtype)

    def details(self, name: str) -> dict[str, Any]:
        """A tensor's description, in LiteRT's form."""
        spec = self.spec(name)
        # LiteRT calls an input by its place in the signature, and an output by its tensor.
        if self.noun == "input":
            index = list(self.tensors).index(name)
            title = name
        else:
            index = self.tensors[name]
            title = self.session.subgraph.tensors[index].name
        return {"name": title, "index": index, "dtype": spec.dtype.name, "shape": list(spec.shape)}

    def requirements(self, position: int) -> dict[str, Any]:
        """The size and kind of buffer that a tensor needs, in LiteRT's form."""
        return {"buffer_size": self.spec(self.name(position)).nbytes, "supported_types": [HOST_MEMORY]}

    def buffer(self, name: str) -> TensorBuffer:
        """A new buffer of zeros, of a tensor's present shape and dtype."""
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
        """Buffers given by name, in the signature's order. Each tensor must have one."""
        if buffers.keys() != self.tensors.keys():
            raise MisfitError(f"the {self.noun}s are {list(self.tensors)}, but buffers were given for {list(buffers)}")
        return [buffers[name] for name in self.tensors]

    def indexed_memory(self, buffers: Sequence[TensorBuffer]) -> Buffers:
        """Each tensor's index with its buffer's flat memory, as the I/O binding takes them."""
        if len(buffers) != len(self.tensors):
            raise MisfitError(f"the {self.noun}s are {list(self.tensors)}, but {len(buffers)} buffers were given")
        return list(zip(self.tensors.values(), map(memory_of, buffers), strict=True))


class BoundSignature(NamedTuple):
    """One signature of a model, with the I/O binding that runs it on the caller's buffers."""

    key: str
    inputs: SignatureTensors
    outputs: SignatureTensors
    binder: IoBinder

    @classmethod
    def of(cls, key: str, session: Session, inputs: Mapping[str, int], outputs: Mapping[str, int]) -> Self:
        return cls(
            key=key,
            inputs=SignatureTensors("input", session, inputs),
            outputs=SignatureTensors("output", session, outputs),
            binder=IoBinder(session),
        )

    def names(self) -> dict[str, list[str]]:
        return {"inputs": list(self.inputs.tensors), "outputs": list(self.outputs.tensors)}

    def run(self, inputs: Sequence[TensorBuffer], outputs: Sequence[TensorBuffer]) -> None:
        self.binder.run(self.inputs.indexed_memory(inputs), self.outputs.indexed_memory(outputs))


class CompiledModel:
    """A model whose signatures run on buffers that the caller keeps.

    Load one with `from_file` or `from_buffer`. Make buffers with `create_input_buffers` and `create_output_buffers`,
    write the inputs, call `run_by_index`, and read the outputs. Each signature is compiled when it is first needed.
    """

    def __init__(self, interpreter: Interpreter, environment: Environment) -> None:
        self.environment = environment
        self._signatures = _bind_signatures(interpreter)  # empty once the model is closed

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
        precision: str = "float32",
    ) -> Self:
        """Load the model in a file.

        Give `hardware_accel` or `options`, not both; the accelerators must include the CPU. `ops` lists custom ops,
        `limits` bounds what the model may use, and `precision` is that of float products, as for `Interpreter`.
        """
        interpreter = _load_interpreter(
            hardware_accel, options, model_path=model_path, ops=ops, limits=limits, precision=precision
        )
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
        precision: str = "float32",
    ) -> Self:
        """Load a model from a bytes-like object. The other arguments are those of `from_file`."""
        interpreter = _load_interpreter(
            hardware_accel, options, model_content=model_data, ops=ops, limits=limits, precision=precision
        )
        return cls(interpreter, environment or Environment.create())

    def run_by_name(
        self, signature_key: str, input_map: Mapping[str, TensorBuffer], output_map: Mapping[str, TensorBuffer]
    ) -> None:
        """Run a signature, given a buffer for each of its inputs and outputs by name.

        A buffer that is both an input and an output, such as a language model's cache, is updated in place.
        """
        signature = self._signature_named(signature_key)
        signature.run(signature.inputs.in_order(input_map), signature.outputs.in_order(output_map))

    def run_by_index(
        self, signature_index: int, input_buffers: Sequence[TensorBuffer], output_buffers: Sequence[TensorBuffer]
    ) -> None:
        """Run a signature, given a buffer for each of its inputs and outputs in order."""
        self._signature_at(signature_index).run(input_buffers, output_buffers)

    def create_input_buffer_by_name(self, signature_key: str, input_name: str) -> TensorBuffer:
        """A new buffer of zeros for one input, at its present shape."""
        return self._signature_named(signature_key).inputs.buffer(input_name)

    def create_output_buffer_by_name(self, signature_key: str, output_name: str) -> TensorBuffer:
        """A new buffer of zeros for one output, at the shape that follows from the inputs' present shapes."""
        return self._signature_named(signature_key).outputs.buffer(output_name)

    def create_input_buffers(self, signature_index: int) -> list[TensorBuffer]:
        """A new buffer of zeros for each input of a signature, in order."""
        inputs = self._signature_at(signature_index).inputs
        return list(map(inputs.buffer, inputs.tensors))

    def create_output_buffers(self, signature_index: int) -> list[TensorBuffer]:
        """A new buffer of zeros for each output of a signature, in order."""
        outputs = self._signature_at(signature_index).outputs
        return list(map(outputs.buffer, outputs.tensors))

    def resize_input_tensor(
        self, input_index: int, dims: Sequence[int], signature_index: int = 0, strict: bool = True
    ) -> None:
        """Change the shape of an input, given by its position. See `resize_input_tensor_by_name`."""
        signature = self._signature_at(signature_index)
        self.resize_input_tensor_by_name(signature.key, signature.inputs.name(input_index), dims, strict)

    def resize_input_tensor_by_name(
        self, signature_key: str, input_name: str, dims: Sequence[int], strict: bool = True
    ) -> None:
        """Change the shape of an input. Existing buffers keep their size, so create them again afterwards.

        With `strict`, only the sizes that the model marks as -1 may change.
        """
        inputs = self._signature_named(signature_key).inputs
        with inputs.session.loaded.lock:
            inputs.session.resize(inputs.tensor(input_name), dims, strict)

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        """The names of each signature's "inputs" and "outputs", by the signature's key."""
        return {signature.key: signature.names() for signature in self._open_signatures()}

    def get_signature_by_index(self, index: int) -> dict[str, Any]:
        """A signature's "key", and the names of its "inputs" and "outputs"."""
        signature = self._signature_at(index)
        return {"key": signature.key, **signature.names()}

    def get_num_signatures(self) -> int:
        """How many signatures there are. A model that has none is given one, for its main subgraph."""
        return len(self._open_signatures())

    def get_signature_index(self, key: str) -> int:
        """The index of the signature with this key, or -1 if there is none."""
        for index, signature in enumerate(self._open_signatures()):
            if signature.key == key:
                return index
        return -1

    def get_input_tensor_details(self, signature_key: str) -> dict[str, dict[str, Any]]:
        """The "name", "index", "dtype" and "shape" of each input, by name. The index is its place in the signature."""
        inputs = self._signature_named(signature_key).inputs
        return {name: inputs.details(name) for name in inputs.tensors}

    def get_output_tensor_details(self, signature_key: str) -> dict[str, dict[str, Any]]:
        """The "name", "index", "dtype" and "shape" of each output, by its name in the signature.

        As in LiteRT, "name" and "index" are those of the output's tensor in the subgraph.
        """
        outputs = self._signature_named(signature_key).outputs
        return {name: outputs.details(name) for name in outputs.tensors}

    def get_input_buffer_requirements(self, input_index: int, signature_index: int = 0) -> dict[str, Any]:
        """The "buffer_size" in bytes that an input needs, and its "supported_types", which is host memory alone."""
        return self._signature_at(signature_index).inputs.requirements(input_index)

    def get_output_buffer_requirements(self, output_index: int, signature_index: int = 0) -> dict[str, Any]:
        """The "buffer_size" in bytes that an output needs, and its "supported_types", which is host memory alone."""
        return self._signature_at(signature_index).outputs.requirements(output_index)

    def is_fully_accelerated(self) -> bool:
        """Whether no op of any signature runs on NumPy. It compiles the signatures to find out."""
        sessions = [signature.inputs.session for signature in self._open_signatures()]
        with sessions[0].loaded.lock:
            return not any("numpy" in session.allocate().backends.values() for session in sessions)

    def close(self) -> None:
        """Release the model. Using it afterwards raises `StateError`, but its buffers stay valid."""
        self._signatures = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _open_signatures(self) -> list[BoundSignature]:
        """The signatures, unless the model has been closed."""
        if not self._signatures:
            raise StateError("the CompiledModel has been closed")
        return self._signatures

    def _signature_at(self, index: int) -> BoundSignature:
        return self._open_signatures()[as_index(index, len(self._signatures), "signature", MisfitError)]

    def _signature_named(self, key: str) -> BoundSignature:
        for signature in self._open_signatures():
            if signature.key == key:
                return signature
        raise MisfitError(f"there is no signature {key!r}: the model's are {list(self.get_signature_list())}")


def shortened(
    model: CompiledModel, key: str, axes: Mapping[str, int], count: int, outputs: Iterable[str]
) -> CompiledModel | None:
    """A model whose one signature is `key` for only its first `count` rows, and which shares the packed weights.

    `axes` gives the axis of rows for each input that has one, and `outputs` names those to keep. The result is None
    unless the graph proves that no row depends on a later one, but through a KV cache. This is for flatlite's own use.
    """
    from flatlite.interpreter.execute.shortened_model import load_shortened

    whole_session = model._signature_named(key).inputs.session
    if whole_session.resized:  # the proof is about the shapes in the file
        return None
    whole = whole_session.loaded
    signature = whole.model.signatures[model.get_signature_index(key)]
    signature = replace(signature, outputs={name: signature.outputs[name] for name in outputs})
    with whole.lock:
        loaded = load_shortened(whole, signature, axes, count)
    if loaded is None:
        return None
    short = copy.copy(model)
    session = Session(loaded, 0, preserve_all_tensors=False)
    short._signatures = [BoundSignature.of(key, session, signature.inputs, signature.outputs)]
    return short


def shape_signatures(model: CompiledModel, signature_key: str) -> dict[str, tuple[int, ...]]:
    """The shape that the file declares for each input of a signature, with -1 for each size that is free."""
    inputs = model._signature_named(signature_key).inputs
    tensors = {name: inputs.session.subgraph.tensors[index] for name, index in inputs.tensors.items()}
    return {name: tuple(tensor.shape_signature or tensor.shape) for name, tensor in tensors.items()}


def _bind_signatures(interpreter: Interpreter) -> list[BoundSignature]:
    """The model's signatures. A model that has none gets one, for its main subgraph."""
    main = session_of(interpreter)
    signatures = []
    for signature in main.loaded.model.signatures:
        session = session_of(interpreter, signature.key)
        signatures.append(BoundSignature.of(signature.key, session, signature.inputs, signature.outputs))
    if signatures:
        return signatures
    graph = main.subgraph
    inputs = distinct_names(graph, graph.inputs, "input")
    outputs = distinct_names(graph, graph.outputs, "output")
    return [BoundSignature.of(PLACEHOLDER_KEY, main, inputs, outputs)]


def _load_interpreter(
    accelerators: HardwareAccelerator | None, options: Options | None, **arguments: Any
) -> Interpreter:
    """An `Interpreter` with the settings that LiteRT's options ask for. `arguments` are passed on to it."""
    if options is not None and accelerators is not None:
        raise ArgumentError("give either options or hardware_accel, not both")
    if accelerators is None:
        accelerators = HardwareAccelerator.CPU
    options = options or Options(accelerators)
    if not options.hardware_accelerators & HardwareAccelerator.CPU:
        asked = HardwareAccelerator(options.hardware_accelerators).name or "no accelerator"
        raise DelegateError(
            f"flatlite runs models on the CPU, but {asked} was asked for: add | HardwareAccelerator.CPU"
        )
    cpu = options.cpu_options
    resolver = OpResolverType.BUILTIN_REF if cpu.kernel_mode == CpuKernelMode.REFERENCE else OpResolverType.AUTO
    threads = None if cpu.num_threads in (0, -1) else cpu.num_threads  # either asks for the default
    try:
        return Interpreter(num_threads=threads, experimental_op_resolver_type=resolver, **arguments)
    except ModelError as error:
        raise LoadError(str(error)) from error

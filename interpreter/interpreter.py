"""LiteRT's `Interpreter`, and the few methods that flatlite adds to it."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NoReturn, Self

from flatlite.base.arrays import PRECISIONS, Array
from flatlite.base.errors import ArgumentError, ArgumentTypeError, DelegateError, StateError
from flatlite.base.limits import Limits
from flatlite.interpreter.api.arguments import as_index
from flatlite.interpreter.api.call import call
from flatlite.interpreter.api.details import Details, op_details
from flatlite.interpreter.api.fast_path import copy_out
from flatlite.interpreter.api.names import TensorNames
from flatlite.interpreter.api.session import Session
from flatlite.interpreter.compilation.model_digest import pin_digest
from flatlite.interpreter.compilation.outline_cache import read_lazily, read_whole
from flatlite.interpreter.delegates.contract import Delegate
from flatlite.interpreter.delegates.default import default_delegates
from flatlite.interpreter.execute.loaded_model import LoadedModel
from flatlite.interpreter.memory.arena import enough_memory
from flatlite.interpreter.signature import SignatureRunner
from flatlite.ops.graph import NUMERICS
from flatlite.schema.source import ModelSource

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

    from flatlite.interpreter.api.profile import Timing
    from flatlite.ops.registry import Registration


class OpResolverType(Enum):
    """LiteRT's choice of kernels. `BUILTIN_REF` selects the NumPy ops alone, and the others add the native compiler."""

    __module__ = "flatlite.interpreter"  # for pickles, which must name no internal module

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class NativeOnlyError(DelegateError, AttributeError):
    """A feature needs LiteRT's C++ runtime. It is an AttributeError too, so that `hasattr` can ask."""


class Interpreter:
    """Runs one .tflite model, given by its path or its bytes.

    `ops` are functions and classes marked with `custom_op`. `limits` bound what the model may ask for.
    `numerics` says whose integers it gives: those of "litert", or of TFLite "micro".
    A `precision` of "bfloat16" lets float products round their operands to that type, on a CPU that is quicker at it.
    """

    __module__ = "flatlite.interpreter"  # for pickles, which must name no internal module

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: "ReadableBuffer | None" = None,
        experimental_delegates: Iterable[Delegate] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        experimental_compress_quantization_zero_points: bool = False,
        experimental_disable_delegate_node_fusion: bool = False,
        experimental_force_delegate_node_profiling: bool = False,
        *,
        ops: Iterable[Any] = (),
        limits: Limits = Limits(),
        numerics: str = "litert",
        precision: str = "float32",
    ) -> None:
        if not isinstance(experimental_op_resolver_type, OpResolverType):
            raise ArgumentError(
                f"the op resolver type must be an OpResolverType, not {experimental_op_resolver_type!r}"
            )
        if num_threads is not None and (not isinstance(num_threads, int) or num_threads < 1):
            raise ArgumentError(f"num_threads must be an int of at least 1, not {num_threads!r}")
        if not isinstance(limits, Limits):
            raise ArgumentTypeError(f"limits must be a flatlite.Limits, not {type(limits).__name__}")
        _check_choice("numerics", numerics, NUMERICS)
        _check_choice("precision", precision, PRECISIONS)
        ops = _checked_ops(ops)
        delegates = _checked_delegates(experimental_delegates)
        # What a pickle needs to make this interpreter again.
        self._arguments: dict[str, Any] = {
            "experimental_delegates": delegates,
            "num_threads": num_threads,
            "experimental_op_resolver_type": experimental_op_resolver_type,
            "experimental_preserve_all_tensors": experimental_preserve_all_tensors,
            "experimental_compress_quantization_zero_points": experimental_compress_quantization_zero_points,
            "ops": ops,
            "limits": limits,
            "numerics": numerics,
            "precision": precision,
        }
        user_ops = _by_name(ops) if ops else {}
        source = _source(model_path, model_content, limits)
        pin_digest(source)
        uses_compiler = experimental_op_resolver_type is not OpResolverType.BUILTIN_REF
        may_have_cached_graph = uses_compiler and not user_ops
        model = read_lazily(source, limits) if may_have_cached_graph else read_whole(source, limits, user_ops)
        if numerics == "micro":
            from flatlite.interpreter.delegates.unquantized import Unquantized

            delegates = [each if each._follows_numerics else Unquantized(each) for each in delegates]
        if uses_compiler:
            delegates = [*delegates, *default_delegates(num_threads or 1, source, precision)]
        self._loaded = LoadedModel(model, user_ops, delegates, limits, source, numerics)
        self._sessions: dict[int, Session] = {}
        self._main = self._session(0)

    # These three race C++ on the smallest models: whatever is unusual, or wrong, is left to the session.

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        """Copy in an array of the tensor's exact dtype and shape."""
        main = self._main
        try:
            if tensor_index >= 0 and main.setters[tensor_index](value):
                main.is_fresh = False
                return
        except (AttributeError, IndexError, TypeError):
            pass
        main.write(tensor_index, value)

    def invoke(self) -> None:
        """Run the model on the inputs that are set."""
        main = self._main
        run = main.run  # a call of an instance attribute is slower when it is written as a method call
        run()
        main.is_fresh = True

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Any:
        """A copy of any tensor; a scalar for rank 0."""
        try:
            if tensor_index >= 0 and subgraph_index == 0:
                return self._main.copiers[tensor_index]()
        except (IndexError, TypeError, ValueError, MemoryError):
            pass
        session = self._session(subgraph_index)
        return copy_out(session.read(session.checked_index(tensor_index)))

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        """A function that returns a view of the tensor. A view stays valid, but a resize leaves it behind."""
        return partial(self._main.view, tensor_index)

    def run(self, /, *arrays: Any, **by_name: Any) -> dict[str, Any]:
        """Allocate, resize and invoke as needed, and return the outputs by name. Safe from many threads."""
        main = self._main
        names = self._names
        values = names.by_index(arrays, by_name)
        return names.results(call(main, values, main.subgraph.outputs))

    def allocate_tensors(self) -> None:
        """Prepare and compile the model for the present input shapes. If they have not changed, this does nothing."""
        with self._loaded.lock:
            self._main.allocate()

    def resize_tensor_input(self, input_index: int, tensor_size: Sequence[int] | Array, strict: bool = False) -> None:
        """Give an input another shape. With `strict`, only sizes that its signature marks -1 may change."""
        with self._loaded.lock:
            self._main.resize(input_index, tensor_size, strict)

    def reset_all_variables(self) -> None:
        """Return variable tensors, resource variables and custom ops' state to their first values."""
        with self._loaded.lock, enough_memory():
            if self._main.program is None and any(tensor.is_variable for tensor in self._main.subgraph.tensors):
                raise StateError("the variables have no memory yet: call allocate_tensors first")
            self._loaded.reset()
            for session in self._sessions.values():
                if session.program:
                    session.program.claim_state()  # in case an interrupted allocation left it with another

    def get_variables(self) -> dict[str, Array]:
        """A copy of each resource variable that has a value, by name. Nothing needs to be allocated first."""
        from flatlite.interpreter.api.variables import NamedVariables

        with self._loaded.lock, self._loaded.reading():
            return NamedVariables(self._loaded).get()

    def set_variables(self, values: Mapping[str, Any]) -> None:
        """Copy arrays into some or all resource variables. If any name, shape or dtype is wrong, none changes."""
        from flatlite.interpreter.api.variables import NamedVariables

        with self._loaded.lock, self._loaded.reading():
            NamedVariables(self._loaded).set(values)
            for session in self._sessions.values():
                session.is_fresh = False  # running again would no longer give the last run's tensors

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .tflite file whose resource variables start at their present values, whole or not at all."""
        from flatlite.interpreter.api.variables import NamedVariables, write_file

        with self._loaded.lock, self._loaded.reading():
            content = NamedVariables(self._loaded).model_file()
        write_file(path, content)

    def backends(self, signature_key: str | None = None) -> list[str]:
        """Where each op runs: "native", "numpy", "folded", a delegate's name, or "deferred" until its shapes arrive."""
        with self._loaded.lock:
            return list(session_of(self, signature_key).allocate().backends.values())

    def refusals(self, signature_key: str | None = None) -> list[dict[str, str]]:
        """For each op, the reason of each delegate that declined it, by the delegate's name."""
        with self._loaded.lock:
            return [dict(reasons) for reasons in session_of(self, signature_key).allocate().refusals]

    def precision(self) -> str:
        """The precision in effect: "bfloat16" if that was asked for and this CPU has it, and otherwise "float32"."""
        in_use = {delegate._precision for delegate in self._loaded.delegates}
        return "bfloat16" if "bfloat16" in in_use else "float32"

    def profile(self, runs: int = 20, signature_key: str | None = None) -> list["Timing"]:
        """Invoke `runs` times on the inputs that are set, and give the median time of each op or fused group."""
        from flatlite.interpreter.api.profile import profile

        if not isinstance(runs, int) or runs < 1:
            raise ArgumentError(f"runs must be an int of at least 1, not {runs!r}")
        with self._loaded.lock:
            return profile(session_of(self, signature_key), runs)

    def get_input_details(self) -> list[Details]:
        """For each input, its name, index, shape, dtype and quantisation, in LiteRT's form."""
        return [self._main.details(index) for index in self._main.subgraph.inputs]

    def get_output_details(self) -> list[Details]:
        """For each output, what `get_input_details` gives for an input."""
        return [self._main.details(index) for index in self._main.subgraph.outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        """For every tensor of a subgraph, what `get_input_details` gives for an input."""
        session = self._session(subgraph_index)
        return [session.details(index) for index in range(len(session.subgraph.tensors))]

    def num_subgraphs(self) -> int:
        return len(self._loaded.model.subgraphs)

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        """The names of each signature's inputs and outputs, by its key."""
        signatures = self._get_full_signature_list()
        return {key: {side: list(names) for side, names in sides.items()} for key, sides in signatures.items()}

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        """A function that runs one signature. The key may be left out if the model has only one."""
        keys = sorted(signature.key for signature in self._loaded.model.signatures)
        if signature_key is None:
            if len(keys) != 1:
                raise ArgumentError(f"give one of the signature keys {keys}" if keys else "the model has no signatures")
            signature_key = keys[0]
        return SignatureRunner(self, signature_key)

    @property
    def experimental_compress_quantization_zero_points(self) -> bool:
        return bool(self._arguments["experimental_compress_quantization_zero_points"])

    # Private in LiteRT too, but real programs call them.

    def _get_full_signature_list(self) -> dict[str, dict[str, dict[str, int]]]:
        return {
            s.key: {"inputs": dict(sorted(s.inputs.items())), "outputs": dict(sorted(s.outputs.items()))}
            for s in self._loaded.model.signatures
        }

    def _get_tensor_details(self, tensor_index: int, subgraph_index: int = 0) -> Details:
        session = self._session(subgraph_index)
        return session.details(session.checked_index(tensor_index))

    def _get_ops_details(self) -> list[Details]:
        return [op_details(self._main.subgraph, position) for position in range(len(self._main.subgraph.operators))]

    def _get_op_details(self, op_index: int) -> Details:
        return op_details(self._main.subgraph, as_index(op_index, len(self._main.subgraph.operators), "op"))

    def _native_handle(self) -> NoReturn:
        raise NativeOnlyError("this needs LiteRT's C++ interpreter, which flatlite does not have")

    _interpreter = property(_native_handle)

    def _session(self, subgraph_index: Any) -> Session:
        """A subgraph's session, which is made on first use."""
        index = as_index(subgraph_index, self.num_subgraphs(), "subgraph")
        if index not in self._sessions:
            session = Session(self._loaded, index, self._arguments["experimental_preserve_all_tensors"])
            self._sessions.setdefault(index, session)  # another thread may have been quicker
        return self._sessions[index]

    @cached_property
    def _names(self) -> TensorNames:
        return TensorNames(self._main.subgraph, [s for s in self._loaded.model.signatures if s.subgraph == 0])

    def __copy__(self) -> Self:
        """Another handle on the same tensors. `copy.deepcopy` gives an independent interpreter."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        from flatlite.interpreter.api import pickling

        ours = ("_arguments", "_loaded", "_sessions", "_main", "_names")
        attributes = {name: value for name, value in vars(self).items() if name not in ours}
        with self._loaded.lock, self._loaded.reading():
            return pickling.save(self._loaded, self._sessions, self._arguments, attributes)

    def __setstate__(self, saved: dict[str, Any]) -> None:
        from flatlite.interpreter.api import pickling

        saved = pickling.in_present_format(saved)
        vars(self).update(saved["attributes"])
        Interpreter.__init__(self, model_content=saved["content"], **pickling.arguments_of(saved))
        pickling.restore(saved, self._loaded, self._session)


def session_of(interpreter: Interpreter, signature_key: str | None = None) -> Session:
    """The session of a signature, or else of the main graph. This is for flatlite's own use."""
    return interpreter._main if signature_key is None else SignatureRunner(interpreter, signature_key)._session


def _check_choice(name: str, value: Any, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ArgumentError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")


def _source(path: Any, content: Any, limits: Limits) -> ModelSource:
    """The model's bytes, from whichever argument has them. As in LiteRT, an empty one counts as not given."""
    has_path = not (path is None or (isinstance(path, str) and not path))
    has_content = not (content is None or (isinstance(content, bytes) and not content))
    if has_path and has_content:
        raise ArgumentError("give either model_path or model_content, not both")
    if not (has_path or has_content):
        raise ArgumentError("give either model_path or model_content, not empty")
    if isinstance(path, bytes) and path[4:8] == b"TFL3":
        raise ArgumentError("model_path was given a model's bytes: pass them as model_content=...")
    return ModelSource.from_path(path, limits) if has_path else ModelSource.from_content(content, limits)


def _checked_ops(given: Any) -> list[Any]:
    """The argument `ops` as a list, unless it is one op by itself."""
    if isinstance(given, list | tuple):
        return list(given)
    from flatlite.ops.user import is_custom_op

    if is_custom_op(given) or not isinstance(given, Iterable):
        raise ArgumentTypeError("ops must be a list: write ops=[my_op]")
    return list(given)


def _by_name(ops: Iterable[Any]) -> dict[str, "Registration"]:
    """A user's ops by their names. Most models have none, and need not import what reads them."""
    from flatlite.ops.registry import named_ops
    from flatlite.ops.user import registration

    return named_ops(map(registration, ops))


def _checked_delegates(given: Any) -> list[Delegate]:
    """The argument `experimental_delegates` as a list, if it holds only flatlite's kind of delegate."""
    if given is not None and not isinstance(given, Iterable):
        raise DelegateError("experimental_delegates must be a list of delegates")
    delegates = list(given or ())
    for delegate in delegates:
        if not isinstance(delegate, Delegate):
            raise DelegateError(
                f"{delegate!r} is not an instance of flatlite.interpreter.delegates.Delegate; "
                "delegates built for LiteRT's C++ runtime cannot be used"
            )
    return delegates

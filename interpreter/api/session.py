"""A subgraph that a user runs: its present shapes, its program, and reading and writing its tensors."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.base.errors import ArgumentError, StateError
from flatlite.interpreter.api.arguments import ResizeError, as_array, as_index, as_shape, wrong_shape
from flatlite.interpreter.api.details import Details, tensor_details
from flatlite.interpreter.build.compiled_graph import CompiledGraph
from flatlite.interpreter.delegates.contract import Runnable
from flatlite.interpreter.execute.loaded_model import LoadedModel
from flatlite.interpreter.execute.numpy_step import Arrays
from flatlite.interpreter.execute.program import Program
from flatlite.interpreter.execute.program_cache import ProgramCache
from flatlite.interpreter.memory.arena import enough_memory
from flatlite.interpreter.prepare.graph import folded_value
from flatlite.interpreter.prepare.rewrites.batch import is_free
from flatlite.jit.memory import side_by_side
from flatlite.ops.contract import Spec
from flatlite.shapes.sizes import Varying, varies, where_different

STORED_SHAPES = 2  # in the disk cache, as a process may well start with the same ones again
KEPT_SINGLY = 2  # a client that asks for more intermediates than this is taken to want them all

Shapes = Mapping[int, Shape]


class Session:
    def __init__(self, loaded: LoadedModel, index: int, preserve_all_tensors: bool) -> None:
        self.loaded = loaded
        self.index = index
        self.subgraph = loaded.model.subgraphs[index]
        self.resized: Shapes = {}  # the inputs and variables whose shapes are not the file's
        self.as_batch = False  # `run` has resized them for separate samples, which no RESHAPE may mix
        self.program: Program | None = None  # None while an allocation is due
        self._keep = set(range(len(self.subgraph.tensors)) if preserve_all_tensors else ())
        self._newest: Program | None = None
        self._cache = ProgramCache(loaded.budgets)  # its arena serves all programs but the first
        self._state = loaded.entry_states[index]
        self._varying: dict[int, set[int]] = {}  # the axes of each input
        self._compilations = 0
        self._viewed: set[int] = set()
        self._last_run_saw: list[tuple[Array, Array]] = []  # each viewed input, and a copy

        # The interpreter's hot path reads these. The lists go by tensor index, with None for the slow path.
        self.run: Runnable = _not_allocated
        self.targets: list[Any] = []  # (array, dtype, shape)
        self.copiers: list[Any] = []
        self.is_fresh = False  # no tensor was set since the last run

    def checked_index(self, index: Any) -> int:
        return as_index(index, len(self.subgraph.tensors), "tensor")

    def shape(self, index: int) -> Shape:
        tensor = self.subgraph.tensors[index]
        if index in self.resized or index in self.subgraph.inputs or not (program := self._newest):
            return self.resized.get(index, tensor.shape)
        return program.shape(index) if index in program.shapes else tensor.shape

    def details(self, index: int) -> Details:
        tensor = self.subgraph.tensors[index]
        if tensor.quantization and tensor.quantization.stored_scales is not None:
            self.loaded.source.check()  # these lie in the file
        return tensor_details(tensor, index, self.shape(index))

    def resize(self, index: Any, sizes: Any, strict: bool) -> None:
        shape = as_shape(sizes)
        index = as_index(index, len(self.subgraph.tensors), "tensor", ResizeError)
        tensor, now = self.subgraph.tensors[index], self.shape(index)
        if shape == now:
            return
        if tensor.data is not None:
            raise ResizeError(f"tensor {tensor.name!r} is a constant, which cannot be resized")
        if strict and (
            len(shape) != len(now) or any(a != now[i] and not is_free(tensor, i) for i, a in enumerate(shape))
        ):
            raise ResizeError(
                f"tensor {tensor.name!r} cannot become {list(shape)}: with strict=True only the sizes marked -1 "
                f"in its signature {list(tensor.shape_signature or now)} may change"
            )
        if index in self.subgraph.inputs or tensor.is_variable:  # any other shape follows from these
            resized = self._with({index: shape})
            self._become(resized=resized, as_batch=False, program=None, run=_not_allocated, targets=[], copiers=[])

    def allocate(self, shapes: Shapes | None = None, *, as_batch: bool = False) -> Program:
        """Get ready to run, after resizing to `shapes`. If that fails, nothing has changed."""
        resized = self._with(shapes) if shapes else self.resized
        as_batch = as_batch if shapes else self.as_batch
        if self.program and resized == self.resized:
            return self.program
        key = _key(resized, as_batch)
        program = self._cache.programs.get(key)
        if program is None:
            with self.loaded.reading():
                compiled = self._cache.plans.get(key) or self._compiled(resized, as_batch)
                program = self._later(compiled) if self._newest else self.loaded.bound(compiled, self._state)
            self._cache.add(key, program, self._newest)
        with enough_memory():
            self.loaded.restart(self.index)
            program.claim_state()
        if self._newest:
            _copy_inputs(self._newest, program)
        self._bind(program, self._viewed, resized=resized, as_batch=as_batch, is_fresh=False)
        return program

    def fits(self, values: Mapping[int, Any]) -> bool:
        """Whether each value is an array of just the type and shape that its tensor has memory for."""
        for index, value in values.items():
            target = self.targets and self.targets[index]
            if not target or type(value) is not np.ndarray or (value.dtype, value.shape) != target[1:]:
                return False
        return True

    def call(self, feed: Mapping[int, Array], outputs: Sequence[int]) -> list[Any]:
        """Set, invoke and read, at the present shapes."""
        program = self.program or self.allocate()
        self.is_fresh = False
        for index, array in feed.items():
            program.arrays[program.readable[index]][...] = array
        self.run()
        self.is_fresh = True
        try:
            return [self.copiers[index]() for index in outputs]
        except MemoryError:
            return [copy_out(program.array(index)) for index in outputs]  # which raises our own error

    def write(self, index: Any, value: Any) -> None:
        index = self.checked_index(index)
        tensor = self.subgraph.tensors[index]
        if tensor.data is not None and index not in self.subgraph.inputs:
            raise ArgumentError(f"tensor {tensor.name!r} is a constant, which cannot be set")
        array, program = as_array(value, tensor), self._allocated(index)
        if index not in program.readable or not program.array(index).flags.writeable:
            raise ArgumentError(f"tensor {tensor.name!r} cannot be set: the inputs are {list(self.subgraph.inputs)}")
        target = program.array(index)
        if array.shape != target.shape:
            raise wrong_shape(tensor, target.shape, array.shape)
        target[...] = array
        self.is_fresh = False

    def read(self, index: int) -> Array:
        """The tensor's own memory, or else a constant, which must be copied before it is given out."""
        tensor = self.subgraph.tensors[index]
        if tensor.data is not None and index not in self.subgraph.inputs:
            return self.loaded.constant(tensor)
        program = self._allocated(index)
        if index in program.readable:
            return program.array(index)
        if index in program.constants:
            with self.loaded.reading():
                carries_batch = program.compiled.carries_batch
                return folded_value(self.loaded, self.subgraph, self.resized, index, carries_batch=carries_batch)
        if index not in program.shapes:
            raise ArgumentError(f"tensor {index} ({tensor.name!r}) has no value, as no op writes it")
        with self.loaded.lock:
            return self._recomputed(program, index)

    def view(self, index: Any) -> Any:
        index = self.checked_index(index)
        array = self.read(index)
        if array.ndim == 0:
            return array[()]
        if not array.flags.writeable:
            constant = copy_out(array)  # the original may lie in a mapped file
            constant.flags.writeable = False
            return constant
        if index not in self._viewed:
            self.is_fresh &= not self._was_written_through_view()
            program = self._allocated(index)
            if index not in self.subgraph.inputs:  # no other shape may write there from now on
                self._cache.programs.clear()
                self._cache.add(_key(self.resized, self.as_batch), program, None)
            self._bind(program, self._viewed | {index})
        return array.view()

    def save(self) -> dict[str, Any]:
        """Its shapes, and copies of its inputs and results, for a pickle. Its state is the model's to save."""
        tensors = None
        if program := self.program:
            wanted = {*self.subgraph.inputs, *self.subgraph.outputs, *self._keep}
            tensors = {
                index: program.array(index).copy()
                for index, spec in program.readable.items()
                if index in wanted and _holds_data(spec) and program.array(index).flags.writeable
            }
        return {"resized": dict(self.resized), "as_batch": self.as_batch, "tensors": tensors}

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.resized = saved["resized"]
        self.as_batch = saved["as_batch"]
        if saved["tensors"] is None:  # it was not allocated
            return
        self._keep.update(saved["tensors"].keys() - {*self.subgraph.inputs, *self.subgraph.outputs})
        program = self.allocate()
        for index, array in saved["tensors"].items():
            if (spec := program.readable.get(index)) in program.dynamic:
                program.arrays[spec] = array
            elif spec and spec.value is None:
                program.arrays[spec][...] = array

    def _with(self, shapes: Shapes) -> Shapes:
        return {i: shape for i, shape in {**self.resized, **shapes}.items() if shape != self.subgraph.tensors[i].shape}

    def _allocated(self, index: int) -> Program:
        if self.program is None:
            name = self.subgraph.tensors[index].name
            raise ArgumentError(f"tensor {index} ({name!r}) has no memory yet: call allocate_tensors first")
        return self.program

    def _later(self, compiled: CompiledGraph) -> Program:
        """A program after the first. Its inputs lie outside the shared arena, so that a resize disturbs none."""
        inputs = {i: compiled.readable[i] for i in self.subgraph.inputs}
        inputs = {i: spec for i, spec in inputs.items() if spec.dtype != object and not spec.is_variable}
        self.loaded.limits.check("arena_bytes", sum(spec.nbytes for spec in inputs.values()), "the arena")
        arrays = side_by_side(list(inputs.values()))
        # A view that a resize leaves behind must stay as it is, so then nothing is shared.
        arena = self._cache.arena if self._viewed.issubset(self.subgraph.inputs) else None
        return self.loaded.bound(compiled, self._state, {i: arrays[spec] for i, spec in inputs.items()}, arena)

    def _compiled(self, resized: Shapes, as_batch: bool) -> CompiledGraph:
        self._compilations += 1
        may_store = self._compilations <= STORED_SHAPES
        shapes = self._marked(resized)
        return self.loaded.compiled(self.index, shapes, self._keep, as_batch=as_batch, may_store=may_store)

    def _marked(self, resized: Shapes) -> Shapes:
        """With a mark on each axis of an input that has had another size, or is free in an input that is resized."""
        marked = dict(resized)
        for index in self.subgraph.inputs:
            tensor = self.subgraph.tensors[index]
            shape = resized.get(index, tensor.shape)
            last = self._newest.readable[index].shape if self._newest else shape
            axes = self._varying.setdefault(index, set())
            axes.update(axis for axis, extent in enumerate(where_different(shape, last)) if varies(extent))
            axes.update(axis for axis in range(len(shape)) if index in resized and is_free(tensor, axis))
            if axes:
                marked[index] = tuple(Varying(extent) if axis in axes else extent for axis, extent in enumerate(shape))
        return marked

    def _become(self, **attributes: Any) -> None:
        """Change them all in one step, which no signal handler can cut in two."""
        vars(self).update(attributes)

    def _bind(self, program: Program, viewed: set[int], **others: Any) -> None:
        targets: list[Any] = [None] * len(self.subgraph.tensors)
        copiers = targets.copy()
        for index, spec in program.readable.items():
            array = program.arrays[spec]
            if spec in program.dynamic:
                copiers[index] = partial(_copy_latest, program.arrays, spec)
                continue
            copiers[index] = partial(array.__getitem__, ()) if _is_scalar(array) else array.copy
            if array.flags.writeable and array.dtype != object:
                targets[index] = (array, array.dtype, array.shape)

        run = self.loaded.timed(program.run)
        # Nothing tells us of a write through a view, so an input that has one is compared with what the run saw.
        watched = [program.array(index) for index in viewed.intersection(self.subgraph.inputs)]
        saw = [(array, array.copy()) for array in watched]
        run = partial(_run_watched, run, saw) if watched else run
        self._become(
            program=program,
            _newest=program,
            run=run,
            targets=targets,
            copiers=copiers,
            _viewed=viewed,
            _last_run_saw=saw,
            **others,
        )

    def _was_written_through_view(self) -> bool:
        return any(array.tobytes() != seen.tobytes() for array, seen in self._last_run_saw)

    def _recomputed(self, old: Program, index: int) -> Array:
        """Repeat the last run on a program that keeps this tensor, and use that program from now on."""
        reason = None
        if self.loaded.has_state():
            reason = "the model has state"
        elif not self.is_fresh or self._was_written_through_view():
            reason = "there was no invoke since the inputs were set"
        if reason:
            raise ArgumentError(
                f"tensor {index} ({self.subgraph.tensors[index].name!r}) is not kept after a run, and cannot be "
                f"recomputed because {reason}; pass experimental_preserve_all_tensors=True to keep every tensor"
            )
        self._keep.update(old.shapes if len(self._keep) >= KEPT_SINGLY else [index])
        fixed = {
            i: old.arrays[spec] for i, spec in old.readable.items() if spec.value is None and spec not in old.dynamic
        }
        saved = {i: array.copy() for i, array in fixed.items()}  # a caller may have edited an output
        with self.loaded.reading():
            compiled = self._compiled(self.resized, self.as_batch)
            program = self.loaded.bound(compiled, self._state, fixed if self._viewed else None)  # views stay attached
        _copy_inputs(old, program)
        self.loaded.timed(program.run)()
        for i, array in saved.items():
            program.array(i)[...] = array
        cache = ProgramCache(self.loaded.budgets)  # the other programs do not keep this tensor
        cache.add(_key(self.resized, self.as_batch), program, None)
        self._bind(program, self._viewed, _cache=cache)
        return program.array(index)


def _key(resized: Shapes, as_batch: bool) -> Hashable:
    return frozenset(resized.items()), as_batch


def _holds_data(spec: Spec) -> bool:
    """Whether the tensor is neither a constant, nor state, nor the handle of a resource."""
    return spec.value is None and not spec.is_variable and spec.stored_type != "RESOURCE"


def _not_allocated() -> None:
    raise StateError("invoke needs memory: call allocate_tensors first, and again after resize_tensor_input")


def _copy_inputs(old: Program, new: Program) -> None:
    for source, target in zip(old.inputs, new.inputs, strict=True):
        if source.shape == target.shape:
            new.arrays[target][...] = old.arrays[source]


def _is_scalar(array: Array) -> bool:
    """As in LiteRT, a number of rank 0 is given out as a scalar, but a string as an array."""
    return array.ndim == 0 and array.dtype != object


def copy_out(array: Array) -> Any:
    with enough_memory():
        return array[()] if _is_scalar(array) else array.copy()


def _copy_latest(arrays: Arrays, spec: Spec) -> Any:
    return copy_out(arrays[spec])


def _run_watched(run: Callable[[], object], inputs: Sequence[tuple[Array, Array]]) -> None:
    for array, seen in inputs:
        np.copyto(seen, array)
    run()

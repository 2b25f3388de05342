"""Sessions: a subgraph that a user runs, with its present shapes and the program for those."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.base.errors import ArgumentError, StateError
from flatlite.interpreter.api.arguments import ResizeError, as_array, as_index, as_shape, wrong_shape
from flatlite.interpreter.api.details import Details, tensor_details
from flatlite.interpreter.api.dynamic_axes import DynamicAxes, Shapes, sample_shapes
from flatlite.interpreter.api.fast_path import copiers_of, copy_out, destinations_of, setters_of
from flatlite.interpreter.compilation.pipeline import build, why_planned_for_each_shape
from flatlite.interpreter.compilation.request import EntryRequest
from flatlite.interpreter.delegates.contract import Runnable
from flatlite.interpreter.execute.binding import bind, build_program
from flatlite.interpreter.execute.loaded_model import LoadedModel
from flatlite.interpreter.execute.program import Program
from flatlite.interpreter.execute.program_cache import ProgramCache
from flatlite.interpreter.memory.arena import enough_memory
from flatlite.schema.model import Tensor

MAX_SHAPES_ON_DISK = 2  # a process may well start with the same ones again, but seldom goes on with the same
MAX_KEPT_SINGLY = 2  # a client that asks for more intermediate tensors than this is taken to want them all


class Session:
    """One subgraph as LiteRT's API shows it: resize its inputs, allocate, set tensors, run, and read tensors.

    An interpreter has a session for its main graph, and one for each other subgraph that a user touches.
    """

    def __init__(self, loaded: LoadedModel, index: int, preserve_all_tensors: bool) -> None:
        self.loaded = loaded
        self.index = index
        self.subgraph = loaded.model.subgraphs[index]
        self.resized: Shapes = {}  # the inputs and variables whose shapes are not the file's
        self.as_batch = False  # `run` has resized them for separate samples, which no RESHAPE may mix
        self.keep = set(range(len(self.subgraph.tensors)) if preserve_all_tensors else ())  # readable intermediates
        self.program: Program | None = None  # None while an allocation is due

        self._last_program: Program | None = None  # which stays while an allocation is due
        self._cache = ProgramCache(loaded)
        self._state = loaded.entry_states[index]
        self._dynamic_axes = DynamicAxes(self.subgraph)
        self._build_count = 0
        self._viewed: set[int] = set()  # the tensors that a user has a view of
        self._watched_inputs: list[tuple[Array, Array]] = []  # each viewed input, and a copy from the last run

        # The interpreter's fast path uses these directly.
        self.run: Runnable = _not_allocated
        self.destinations: list[Any] = []
        self.setters: list[Any] = []
        self.copiers: list[Any] = []
        self.is_fresh = False  # no tensor was set since the last run

    # Shapes

    def checked_index(self, index: Any) -> int:
        return as_index(index, len(self.subgraph.tensors), "tensor")

    def shape(self, index: int) -> Shape:
        """A tensor's present shape. A resize changes an input's at once, and the others' only at allocation."""
        if index in self.resized:
            return self.resized[index]
        program = self._last_program
        if program is None or index in self.subgraph.inputs or index not in program.shapes:
            return self.subgraph.tensors[index].shape
        return program.shape(index)

    def details(self, index: int) -> Details:
        tensor = self.subgraph.tensors[index]
        if tensor.quantization and tensor.quantization.stored_scales is not None:
            self.loaded.source.check()  # these lie in the file
        return tensor_details(tensor, index, self.shape(index))

    def resize(self, index: Any, sizes: Any, strict: bool) -> None:
        """Note a new shape for an input or a variable, after which an allocation is due."""
        shape = as_shape(sizes)
        index = as_index(index, len(self.subgraph.tensors), "tensor", ResizeError)
        tensor = self.subgraph.tensors[index]
        present = self.shape(index)
        if shape == present:
            return
        if tensor.data is not None:
            raise ResizeError(f"tensor {tensor.name!r} is a constant, which cannot be resized")
        if strict and not _changes_only_free_axes(tensor, present, shape):
            raise ResizeError(
                f"tensor {tensor.name!r} cannot become {list(shape)}: with strict=True only the sizes marked -1 "
                f"in its signature {list(tensor.shape_signature or present)} may change"
            )
        if index in self.subgraph.inputs or tensor.is_variable:  # any other shape follows from these
            self._update_atomically(
                resized=self._resized_with({index: shape}),
                as_batch=False,
                program=None,
                run=_not_allocated,
                destinations=[],
                setters=[],
                copiers=[],
            )

    def _resized_with(self, shapes: Shapes) -> Shapes:
        """What `resized` becomes if some tensors are given these shapes."""
        merged = {**self.resized, **shapes}
        return {index: shape for index, shape in merged.items() if shape != self.subgraph.tensors[index].shape}

    def dynamic_planning_note(self) -> str | None:
        """Why each new size of the axes that the file marks -1 is planned in full. None if a template serves them."""
        shapes = sample_shapes(self.subgraph)
        if not shapes:
            return None
        with self.loaded.reading():
            return why_planned_for_each_shape(self.loaded, EntryRequest(self.index, shapes))

    # Allocating and running

    def allocate(self, shapes: Shapes | None = None, *, as_batch: bool = False) -> Program:
        """Get ready to run, after resizing to `shapes`. If that fails, nothing has changed."""
        if shapes:
            resized = self._resized_with(shapes)
        else:
            resized = self.resized
            as_batch = self.as_batch
        if self.program and resized == self.resized:
            return self.program
        program = self._cache.programs.get(_key(resized, as_batch)) or self._new_program(resized, as_batch)
        with enough_memory():
            self.loaded.restart(self.index)
            program.claim_state()
        if self._last_program:
            _copy_inputs(self._last_program, program)
        self._switch_to(program, self._viewed, resized=resized, as_batch=as_batch, is_fresh=False)
        return program

    def _new_program(self, resized: Shapes, as_batch: bool) -> Program:
        """Most models never change their shapes, so the first program has an arena of just its own size."""
        is_first = self._last_program is None
        # A view that a resize leaves behind must stay as it is, so no other program may write where it lies.
        has_view_into_arena = not self._viewed.issubset(self.subgraph.inputs)
        return build_program(
            self.loaded,
            self._request(resized, as_batch),
            self._cache,
            _key(resized, as_batch),
            self._state,
            previous=self._last_program,
            shares_arena=not (is_first or has_view_into_arena),
            separates_inputs=not is_first,
        )

    def _request(self, resized: Shapes, as_batch: bool) -> EntryRequest:
        """What to compile for these input shapes. An axis whose size differs from the last program's now varies."""
        previous = {}
        if last := self._last_program:
            previous = {index: last.readable[index].shape for index in self.subgraph.inputs}
        shapes = self._dynamic_axes.with_symints(resized, previous)
        self._build_count += 1
        uses_disk_cache = self._build_count <= MAX_SHAPES_ON_DISK
        return EntryRequest(self.index, shapes, frozenset(self.keep), as_batch, uses_disk_cache)

    def _switch_to(self, program: Program, viewed: set[int], **other_attributes: Any) -> None:
        """Make a program the present one, and point the fast path at it."""
        run = self.loaded.timed(program.run)
        # Nothing tells us of a write through a view, so an input that has one is compared with what the run saw.
        viewed_inputs = [program.array(index) for index in viewed.intersection(self.subgraph.inputs)]
        watched = [(array, array.copy()) for array in viewed_inputs]
        if watched:
            run = partial(_run_watched, run, watched)
        destinations = destinations_of(program, len(self.subgraph.tensors))
        self._update_atomically(
            program=program,
            _last_program=program,
            run=run,
            destinations=destinations,
            setters=setters_of(program, destinations),
            copiers=copiers_of(program, len(self.subgraph.tensors)),
            _viewed=viewed,
            _watched_inputs=watched,
            **other_attributes,
        )

    def _update_atomically(self, **attributes: Any) -> None:
        """Change several attributes in one step, which Ctrl-C cannot cut in two."""
        vars(self).update(attributes)

    def fits(self, values: Mapping[int, Any]) -> bool:
        """Whether each value is an array of just the type and shape that its tensor has memory for."""
        for index, value in values.items():
            destination = self.destinations[index] if self.destinations else None
            if not destination or type(value) is not np.ndarray or (value.dtype, value.shape) != destination[1:]:
                return False
        return True

    def call(self, feed: Mapping[int, Array], outputs: Sequence[int]) -> list[Any]:
        """Set the inputs, run, and give copies of some tensors, at the present shapes."""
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

    # Tensors

    def write(self, index: Any, value: Any) -> None:
        """The slow path of `set_tensor`, which checks everything and names what is wrong."""
        index = self.checked_index(index)
        tensor = self.subgraph.tensors[index]
        if tensor.data is not None and index not in self.subgraph.inputs:
            raise ArgumentError(f"tensor {tensor.name!r} is a constant, which cannot be set")
        array = as_array(value, tensor)
        program = self._allocated(index)
        if index not in program.readable or not program.array(index).flags.writeable:
            raise ArgumentError(f"tensor {tensor.name!r} cannot be set: the inputs are {list(self.subgraph.inputs)}")
        destination = program.array(index)
        if array.shape != destination.shape:
            raise wrong_shape(tensor, destination.shape, array.shape)
        destination[...] = array
        self.is_fresh = False

    def read(self, index: int) -> Array:
        """Any tensor's value: its own memory, or else a constant. It must be copied before it is given out."""
        tensor = self.subgraph.tensors[index]
        if tensor.data is not None and index not in self.subgraph.inputs:
            return self.loaded.constant(tensor)
        program = self._allocated(index)
        if index in program.readable:
            return program.array(index)
        if index in program.compiled.constants:  # it was folded, and then released
            from flatlite.interpreter.prepare.graph import folded_value

            with self.loaded.reading():
                carries_batch = program.compiled.carries_batch
                return folded_value(self.loaded, self.subgraph, self.resized, index, carries_batch=carries_batch)
        if index not in program.shapes:
            raise ArgumentError(f"tensor {index} ({tensor.name!r}) has no value, as no op writes it")
        with self.loaded.lock:
            return self._recompute(program, index)

    def view(self, index: Any) -> Any:
        """A view of a tensor's memory, as `Interpreter.tensor` gives it. A scalar or a constant is a copy."""
        index = self.checked_index(index)
        array = self.read(index)
        if array.ndim == 0:
            return array[()]
        if not array.flags.writeable:
            constant = copy_out(array)  # the original may lie in a mapped file
            constant.flags.writeable = False
            return constant
        if index not in self._viewed:
            if self._was_written_through_view():
                self.is_fresh = False
            program = self._allocated(index)
            if index not in self.subgraph.inputs:  # no other shape may write there from now on
                self._cache.programs.clear()
                self._cache.add(_key(self.resized, self.as_batch), program, None)
            self._switch_to(program, self._viewed | {index})
        return array.view()

    def _allocated(self, index: int) -> Program:
        """The present program. Without one, the error names the tensor that was wanted."""
        if self.program is None:
            name = self.subgraph.tensors[index].name
            raise ArgumentError(f"tensor {index} ({name!r}) has no memory yet: call allocate_tensors first")
        return self.program

    def _was_written_through_view(self) -> bool:
        """Whether an input differs from what the last run saw."""
        return any(array.tobytes() != seen.tobytes() for array, seen in self._watched_inputs)

    def _recompute(self, old: Program, index: int) -> Array:
        """Get an intermediate tensor by repeating the last run on a program that keeps it. That program then stays."""
        self._require_repeatable_run(index)
        if len(self.keep) >= MAX_KEPT_SINGLY:
            self.keep.update(old.shapes)
        else:
            self.keep.add(index)
        old_arrays = {
            number: old.arrays[spec]
            for number, spec in old.readable.items()
            if spec.value is None and spec not in old.dynamic
        }
        old_values = {number: array.copy() for number, array in old_arrays.items()}  # a caller may have edited one
        cache = ProgramCache(self.loaded)  # the programs for other shapes do not keep this tensor
        with self.loaded.reading():
            compiled = build(self.loaded, self._request(self.resized, self.as_batch), cache.templates)
            placed = old_arrays if self._viewed else {}  # views must stay attached
            program = bind(self.loaded, compiled, self._state, placed)
        _copy_inputs(old, program)
        self.loaded.timed(program.run)()
        for number, value in old_values.items():
            program.array(number)[...] = value
        cache.add(_key(self.resized, self.as_batch), program, None)
        self._switch_to(program, self._viewed, _cache=cache)
        return program.array(index)

    def _require_repeatable_run(self, index: int) -> None:
        """Refuse to recompute a tensor if running again would not give what the last run gave."""
        if self.loaded.has_state():
            reason = "the model has state"
        elif not self.is_fresh or self._was_written_through_view():
            reason = "there was no invoke since the inputs were set"
        else:
            return
        raise ArgumentError(
            f"tensor {index} ({self.subgraph.tensors[index].name!r}) is not kept after a run, and cannot be "
            f"recomputed because {reason}; pass experimental_preserve_all_tensors=True to keep every tensor"
        )


def _key(resized: Shapes, as_batch: bool) -> Hashable:
    """What a session's programs are cached under."""
    return frozenset(resized.items()), as_batch


def _changes_only_free_axes(tensor: Tensor, old: Shape, new: Shape) -> bool:
    if len(old) != len(new):
        return False
    return all(old[axis] == new[axis] or tensor.is_free(axis) for axis in range(len(new)))


def _not_allocated() -> None:
    raise StateError("invoke needs memory: call allocate_tensors first, and again after resize_tensor_input")


def _copy_inputs(old: Program, new: Program) -> None:
    """Carry over the inputs whose shapes have not changed, so that resizing one does not lose the others."""
    for source, destination in zip(old.inputs, new.inputs, strict=True):
        if source.shape == destination.shape:
            new.arrays[destination][...] = old.arrays[source]


def _run_watched(run: Callable[[], object], inputs: Sequence[tuple[Array, Array]]) -> None:
    """Run, after noting the values of the inputs that have views."""
    for array, seen in inputs:
        np.copyto(seen, array)
    run()

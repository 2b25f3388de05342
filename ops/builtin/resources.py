"""Resource variables and hash tables: state that all of a model's subgraphs share, reached through handles.

A handle is a constant tensor whose one element is the Python object itself, so an op finds its resource when it is
prepared. Both classes follow the protocol `ops.graph.Resource`. Old pickles name them, so they stay in this module.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.base.errors import OpError
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.graph import Context
from flatlite.ops.registry import built_in

T = TypeVar("T")
KEY_TYPES = "INT32", "INT64", "STRING"


class Variable:
    """A resource variable: a tensor that ops assign and read, and that keeps its value between runs.

    Its value lies in one array, which only an assignment of another shape or dtype replaces. Generated code may *pin*
    that array, to read and write it by address, and then such an assignment is an error.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.layouts: set[tuple[Shape, np.dtype[Any]]] = set()  # those of the reads and assignments prepared so far
        self.is_being_restored = False  # from a checkpoint, which must not change its shape or dtype
        self._array: Array = np.zeros(0)
        self._assigned = np.zeros(1, bool)  # an array, so that generated code can read and set it by address
        self._is_pinned = False
        self._is_tracked = True  # whether every assignment sets `_assigned`, even one in generated code

    @property
    def has_value(self) -> bool:
        """Whether it can be read. One that generated code assigns without telling always can."""
        return bool(self._assigned[0]) or not self._is_tracked

    @property
    def was_written(self) -> bool:
        """Whether it has been assigned since it was last reset, as far as can be told."""
        return bool(self._assigned[0]) or (not self._is_tracked and bool(self._array.any()))

    @property
    def assigned_flag(self) -> Array | None:
        """The bool that generated code must set when it assigns, and check when it reads.

        None if the variable had a value when it was pinned, as nearly all have, so that those pay nothing.
        """
        return self._assigned if self._is_tracked else None

    def pin(self, spec: Spec) -> Array | None:
        """Fix the array's place for code that keeps its address, and return it.

        Gives None for strings, or if the variable is known to have any other shape or dtype than `spec`.
        """
        if spec.dtype == object or not self.layouts <= {(spec.shape, spec.dtype)}:
            return None
        self.layouts.add((spec.shape, spec.dtype))
        self._ensure_layout(spec.shape, spec.dtype)
        if not self._is_pinned:
            self._is_pinned = True
            self._is_tracked = not self._assigned[0]
        return self._array

    def read(self) -> Array:
        """The array itself, not a copy."""
        require(self.has_value, self.unassigned_message)
        return self._array

    @property
    def unassigned_message(self) -> str:
        return f"the variable {self.name!r} is read before it is assigned; the model has no first value for it"

    def assign(self, value: Array) -> None:
        """Copy a value in."""
        self._ensure_layout(value.shape, value.dtype)
        self._array[...] = value
        self._assigned[0] = True

    def overwrite(self, value: Array) -> None:
        """Copy in a user's value. Its layout is noted, as an op's is, so that `pin` never replaces it with zeros."""
        self.layouts.add((value.shape, value.dtype))
        self.assign(value)

    def reset(self) -> None:
        """Zero the array in place, since it may be pinned, and count it as unassigned."""
        self._array.fill(0)
        self._assigned[0] = False

    def save(self) -> dict[str, Any]:
        """A copy of its value, if it has one, and its layouts."""
        return {"value": self._array.copy() if self.has_value else None, "layouts": list(self.layouts)}

    def restore(self, saved: Mapping[str, Any]) -> None:
        """Take over what `save` gave."""
        self.layouts = set(saved["layouts"])
        if saved["value"] is not None:
            self.assign(saved["value"])

    def _ensure_layout(self, shape: Shape, dtype: np.dtype[Any]) -> None:
        """Make the array one of this shape and dtype. If it is not already, zeros replace it."""
        if (shape, dtype) == (self._array.shape, self._array.dtype):
            return
        if self.is_being_restored and (self.has_value or self._is_pinned):
            raise OpError(
                f"the variable {self.name!r} is {Spec(self._array.shape, self._array.dtype)}, but the checkpoint "
                f"would make it {Spec(shape, dtype)}: restore one that this model saved"
            )
        require(
            not self._is_pinned,
            f"the variable {self.name!r} was compiled as {Spec(self._array.shape, self._array.dtype)} and cannot "
            f"become {Spec(shape, dtype)}; resize a new Interpreter before its first allocation, or use BUILTIN_REF",
        )
        self._array = np.zeros(shape, dtype)


class ReadVariable(NamedTuple):
    """A read of a variable, which checks that the value has the type and shape that were prepared for."""

    variable: Variable
    dtype: np.dtype[Any]
    shape: Shape | None  # None if it may change

    def run(self, handle: Array) -> Array:
        value = self.variable.read()
        if value.dtype != self.dtype or self.shape not in (None, value.shape):
            held = Spec(value.shape, value.dtype)
            expected = Spec(self.shape or (), self.dtype)
            raise OpError(f"the variable {self.variable.name!r} holds {held}, but is read as {expected}")
        return value


class AssignVariable(NamedTuple):
    """An assignment to a variable. It has no outputs."""

    variable: Variable

    def run(self, handle: Array, value: Array) -> None:
        self.variable.assign(value)


@built_in("VAR_HANDLE", version=1)
def var_handle(*, out: Spec, context: Context, container: str, shared_name: str) -> Prepared:
    """The handle of the variable with this container and name, which is created if the model has none yet."""
    variable = variable_in(context, container, shared_name)
    return handle_to(out, variable, out.shape if out.size == 1 else ())


def variable_in(context: Context, container: str, shared_name: str) -> Variable:
    """The model's variable with this container and name. If there is none yet, it is created with no value."""
    return context.resource(("variable", container or "", shared_name or ""), Variable(shared_name))


@built_in("READ_VARIABLE", version=1)
def read_variable(handle: Spec, *, out: Spec) -> Prepared:
    """The variable's current value. Its shape is static if the variable is known to have only one."""
    variable = resource_of(handle, Variable)
    if not variable.layouts and out.shape:
        variable.layouts.add((out.shape, out.dtype))
    shapes = [shape for shape, _ in variable.layouts]
    # A file declares a value of unknown rank as a scalar, so such a read of a larger value is dynamic too.
    if len(shapes) != 1 or (shapes[0] and not out.shape):
        return Prepared(ReadVariable(variable, out.dtype, None), [out], dynamic=True)
    return Prepared(ReadVariable(variable, out.dtype, shapes[0]), [out.shaped(shapes[0])])


@built_in("ASSIGN_VARIABLE", version=1)
def assign_variable(handle: Spec, value: Spec) -> Prepared:
    """Give the variable a new value, which may have another shape."""
    variable = resource_of(handle, Variable)
    if len(variable.layouts) < 2:  # a second one already says that it changes, and a loop may bring thousands
        variable.layouts.add((value.shape, value.dtype))
    return Prepared(AssignVariable(variable), [])


class Table:
    """A hash table that is filled once: later imports are ignored, and of two equal keys the first wins."""

    def __init__(self, key_type: str, value_type: str) -> None:
        self.types = key_type, value_type
        self._entries: dict[Any, Any] | None = None

    def check(self, keys: Spec, values: Spec) -> None:
        """Refuse keys and values of other types than the table's."""
        given = keys.stored_type, values.stored_type
        require(given == self.types, "the table maps {} to {}, not {} to {}".format(*self.types, *given))

    def fill(self, handle: Array, keys: Array, values: Array) -> None:
        """Run HASHTABLE_IMPORT: store the pairs, unless the table is already filled."""
        if self._entries is None:
            # A dict keeps the last of equal keys, so the pairs go in backwards.
            reversed_keys = keys.ravel()[::-1].tolist()
            reversed_values = values.ravel()[::-1].tolist()
            self._entries = dict(zip(reversed_keys, reversed_values, strict=True))

    def find(self, handle: Array, keys: Array, default: Array) -> Array:
        """Run HASHTABLE_FIND: each key's value, or the first element of `default` where there is none."""
        if self._entries is None:
            raise OpError("the table is searched before it is filled")
        defaults = [default.item(0)] * keys.size
        found = map(self._entries.get, keys.ravel().tolist(), defaults)
        return np.fromiter(found, default.dtype, keys.size).reshape(keys.shape)

    def size(self, handle: Array) -> Array:
        """Run HASHTABLE_SIZE: the number of entries, as a vector of one element."""
        return np.array([len(self._entries or ())], np.int64)

    def reset(self) -> None:
        """Empty the table, so that it can be filled again."""
        self._entries = None

    def save(self) -> dict[str, Any]:
        return {"entries": self._entries}  # they never change

    def restore(self, saved: Mapping[str, Any]) -> None:
        self._entries = saved["entries"]


@built_in("HASHTABLE", version=1)
def hashtable(*, out: Spec, context: Context, table_id: int, key_dtype: str, value_dtype: str) -> Prepared:
    """The handle of the table with this id, which is created empty if the model has none yet."""
    require(
        key_dtype in KEY_TYPES and value_dtype in (*KEY_TYPES, "FLOAT32"),
        f"a table maps INT32, INT64 or STRING to those or to FLOAT32, not {key_dtype} to {value_dtype}",
    )
    table = context.resource(("table", table_id), Table(key_dtype, value_dtype))
    return handle_to(out, table, (1,))


@built_in("HASHTABLE_IMPORT", version=1, types="int32 int64 string", typed=1)
def hashtable_import(handle: Spec, keys: Spec, values: Spec) -> Prepared:
    """Fill the table with keys and their values, unless it is filled already."""
    table = resource_of(handle, Table)
    table.check(keys, values)
    require(keys.shape == values.shape, f"the keys {keys} and the values {values} differ in shape")
    return Prepared(Formula(table.fill), [])


@built_in("HASHTABLE_FIND", version=1, types="int32 int64 string", typed=1)
def hashtable_find(handle: Spec, keys: Spec, default: Spec) -> Prepared:
    """Look each key up in the table. A missing key gives the default value."""
    table = resource_of(handle, Table)
    table.check(keys, default)
    require(default.size, "its default value is empty")
    return Prepared(Formula(table.find), [default.shaped(keys.shape)])


@built_in("HASHTABLE_SIZE", version=1)
def hashtable_size(handle: Spec) -> Prepared:
    """The number of entries in the table."""
    return Prepared(Formula(resource_of(handle, Table).size), [Spec([1], np.int64)])


def handle_to(out: Spec, resource: object, shape: Shape) -> Prepared:
    """Prepare an op whose output is a handle: a constant of this shape that holds the resource."""
    require(out.stored_type == "RESOURCE", f"its output is {out.stored_type}, expected RESOURCE")
    return Prepared(None, [out.shaped(shape, np.full(shape, resource, object))])


def resource_of(handle: Spec, kind: type[T]) -> T:
    """The resource that a handle holds, which must be of the class `kind`."""
    is_handle = handle.stored_type == "RESOURCE" and handle.size == 1
    resource = handle.constant().item() if is_handle else None
    if not isinstance(resource, kind):
        raise OpError(f"its first input is not the handle of a {kind.__name__.lower()}")
    return resource

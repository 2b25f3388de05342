"""What an op is, builtin or custom.

An op has two steps. `prepare` sees the inputs' `Spec`s and the node's options, checks them, and returns a `Prepared`
that holds a record of whatever it worked out. That record's `run` then maps arrays to arrays; every other back end
reads the same record.

    prepare(*inputs: Spec | None, **keywords) -> Prepared
    run(*inputs: Array | None, [scratch], [state]) -> one array, or a sequence of them

`prepare` receives only the keywords that it names: the node's options, and any of

    out             the first output as the file declares it (trust its dtype and quantisation, not its shape)
    outputs         all of them
    intermediates   the Specs of the node's intermediate tensors, which only carry quantisation
    raw_options     a custom op's options as the bytes in the file, for those that are not FlexBuffers
    sparse_inputs   the numbers of the inputs that the file stores as sparse constants; they arrive dense
    all_options     the options as one mapping
    context         a `Context`, for ops that call subgraphs or share resources

A record that sets `takes_any_size` is not prepared again while a loop grows its inputs. It promises that `run` is right
for any sizes of the same rank or raises ValueError, and returns one new array that is no larger than all its inputs.
"""

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.base.errors import OpError
from flatlite.base.frozen import Frozen
from flatlite.schema.model import Quantization
from flatlite.shapes.sizes import plain_unless_traced, varies

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


def require(condition: object, problem: str) -> None:
    """Refuse a node, or its data, unless `condition` holds. The interpreter adds the op's name and index."""
    if not condition:
        raise OpError(problem)


# A dtype's name, such as "float32". It is cached since NumPy is slow at it.
type_name: Callable[[Any], str] = cache(lambda dtype: np.dtype(dtype).name)


class NotConstant(Exception):
    """Raised when `prepare` needs the value of an input that is only known at run time.

    It will be called again then.
    """

    def __init__(self, spec: "Spec") -> None:
        self.spec = spec


class ResizeVariable(OpError):
    """Raised when `prepare` needs a variable tensor to have another shape.

    It is given one and called again, unless something already relies on the old shape.
    """

    def __init__(self, spec: "Spec", shape: Shape) -> None:
        super().__init__(f"its state {spec} would have to be resized to {list(shape)}, which cannot be done here")
        self.spec = spec
        self.shape = shape


class Spec(Frozen):
    """What is known about a tensor before a run. Two Specs are equal only if they are the same tensor."""

    shape: Shape
    dtype: np.dtype[Any]
    quantization: Quantization | None
    value: Array | None  # set for a constant
    stored_type: str  # the file's name for the type, which tells INT4 from INT8 and STRING from RESOURCE
    is_variable: bool  # an input that ops overwrite, and that keeps its value between runs

    def __init__(
        self,
        shape: Sequence[int],
        dtype: "DTypeLike" = np.float32,
        quantization: Quantization | None = None,
        value: Array | None = None,
        stored_type: str = "",
        is_variable: bool = False,
    ) -> None:
        # The class is frozen, so its fields cannot be assigned. A dynamic size must not become a plain int.
        vars(self).update(
            shape=tuple([extent if varies(extent) else int(extent) for extent in shape]),
            dtype=np.dtype(dtype),
            quantization=quantization,
            value=value,
            stored_type=stored_type,
            is_variable=is_variable,
        )

    def __repr__(self) -> str:
        return f"{type_name(self.dtype)}{list(self.shape)}"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @cached_property
    def size(self) -> int:
        return prod(self.shape)

    @cached_property
    def nbytes(self) -> int:
        return plain_unless_traced(self.size) * self.dtype.itemsize

    @property
    def is_float(self) -> bool:
        """Whether it is of any floating-point type, including bfloat16 and float8, which NumPy does not count."""
        return self.dtype.kind == "f" or "float" in type_name(self.dtype)

    @property
    def scale(self) -> float:
        """The scale of a tensor that is quantised as a whole."""
        scale = float(self._whole_quantization().scales[0])
        require(0 < scale < np.inf, f"the {self} tensor has scale {scale}, expected a positive number")
        return scale

    @property
    def zero_point(self) -> int:
        """The zero point of a tensor that is quantised as a whole."""
        return int(self._whole_quantization().zero_points[0])

    def _whole_quantization(self) -> Quantization:
        if self.quantization is None or self.quantization.scales.size != 1:
            raise OpError(f"the {self} tensor must be quantised with one scale")
        return self.quantization

    def constant(self) -> Array:
        """The tensor's value. If only a run can tell, the node is prepared then instead, at some cost in speed."""
        if self.value is None:
            raise NotConstant(self)
        return self.value

    def shaped(self, shape: Sequence[int], value: Array | None = None) -> "Spec":
        """A tensor of the same type and quantisation."""
        return Spec(shape, self.dtype, self.quantization, value, self.stored_type)


class Op(Protocol):
    """An op's record: any object with a `run` that maps the input arrays to the outputs."""

    @property
    def run(self) -> Callable[..., Any]: ...


class Formula(NamedTuple):
    """The record of an op that needs nothing but a function."""

    run: Callable[..., Any]


class Prepared(NamedTuple):
    """The result of `prepare`: the op's record, its outputs' Specs, and the memory and work that a run needs."""

    op: Op | None  # None if every output's Spec already has its value
    outputs: Sequence[Spec]
    scratch: Sequence[Spec] = ()  # arena memory for one run, given to `run` as the list `scratch`
    state: Sequence[Spec] = ()  # kept between runs, given as the list `state`; starts as `value`, or zero
    dynamic: bool = False  # the outputs' shapes depend on the data: `run` decides them
    work: int = 0  # multiply-adds or the like, where they can far outnumber the tensors' elements

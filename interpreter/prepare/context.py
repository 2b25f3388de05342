"""What preparing a graph needs of its model."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, TypeVar

from flatlite.base.arrays import Array
from flatlite.base.deadline import run_within
from flatlite.base.errors import OpError
from flatlite.base.limits import Limits
from flatlite.base.memo import owner
from flatlite.ops.contract import Spec
from flatlite.schema.model import Model, Tensor

if TYPE_CHECKING:
    from flatlite.interpreter.prepare.budget import Budget
    from flatlite.interpreter.prepare.op_finder import OpFinder
    from flatlite.interpreter.prepare.shape_constants import ShapeConstants
    from flatlite.ops.registry import Registration

T = TypeVar("T")


class ModelContext:
    """What the subgraphs of one model share while they are prepared: its ops, limits and constants.

    It is also the `context` that an op's prepare step can ask for. A subclass adds the rest of `ops.graph.Context`.
    """

    def __init__(self, model: Model, user_ops: Mapping[str, "Registration"], limits: Limits, numerics: str) -> None:
        self.model = model
        self.user_ops = user_ops
        self.limits = limits
        self.numerics = numerics
        self.budget: Budget | None = None  # of the preparation under way, with all that it calls
        self._in_file: dict[Tensor, Array] = {}

    # A warm start prepares nothing, so it imports neither of these two.

    @cached_property
    def ops(self) -> "OpFinder":
        from flatlite.interpreter.prepare.op_finder import OpFinder

        return OpFinder(self.model, self.user_ops)

    @cached_property
    def shape_constants(self) -> "ShapeConstants":
        from flatlite.interpreter.prepare.shape_constants import ShapeConstants

        return ShapeConstants()

    def value_of(self, tensor: Tensor) -> Array:
        """A constant tensor's value.

        One that is a view of the file costs nothing to keep. It is then the same array at each preparation, so
        `memoized_by_array` knows it again.
        """
        if tensor in self._in_file:
            return self._in_file[tensor]
        value = tensor.array()
        if not owner(value).flags.owndata:
            self._in_file[tensor] = value
        return value

    def check_size(self, spec: Spec, subject: str) -> None:
        """Refuse a tensor whose shape is invalid or past the limits. The error calls it `subject`."""
        if any(extent < 0 for extent in spec.shape):
            raise OpError(f"{subject} has a negative dimension: {list(spec.shape)}")
        self.limits.check("rank", spec.ndim, subject)
        # An empty tensor has no bytes, but its other axes must not be endless.
        self.limits.check("tensor_bytes", spec.nbytes or max(spec.shape), subject)

    def timed(self, step: Callable[[], T]) -> Callable[[], T]:
        """The step under the time limit, which costs nothing where there is none."""
        seconds = self.limits.invoke_seconds
        return step if seconds is None else partial(run_within, seconds, step)

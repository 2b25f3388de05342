"""Deciding which axes of a subgraph's inputs vary, so that the compiler leaves their sizes out of its kernels."""

from collections.abc import Mapping

from flatlite.base.arrays import Shape
from flatlite.schema.model import Subgraph
from flatlite.shapes.sizes import varies, varying_where_different
from flatlite.shapes.symint import SymInt

Shapes = Mapping[int, Shape]  # by the tensor's index

SAMPLE_SIZE = 2  # for a free axis that the file gives the size 1, around which kernels are built


class DynamicAxes:
    """The input axes that are taken to vary. An axis that has varied once always does.

    Kernels for fixed sizes are a little faster, so an axis varies only once it has had two sizes, or once its input is
    resized if the file marks the axis -1.
    """

    def __init__(self, subgraph: Subgraph) -> None:
        self._subgraph = subgraph
        self._axes: dict[int, set[int]] = {index: set() for index in subgraph.inputs}

    def with_symints(self, resized: Shapes, previous: Shapes) -> Shapes:
        """`resized`, with a SymInt for each size that varies. `previous` has the inputs' last shapes, if any."""
        shapes = dict(resized)
        for index, axes in self._axes.items():
            tensor = self._subgraph.tensors[index]
            shape = resized.get(index, tensor.shape)
            compared = varying_where_different(shape, previous.get(index, shape))
            axes.update(axis for axis, extent in enumerate(compared) if varies(extent))
            if index in resized:
                axes.update(axis for axis in range(len(shape)) if tensor.is_free(axis))
            if axes:
                shapes[index] = tuple(SymInt.of(size) if axis in axes else size for axis, size in enumerate(shape))
        return shapes


def sample_shapes(subgraph: Subgraph) -> Shapes:
    """Shapes with SymInts for the inputs that have free axes in the file, as resizing all of those would give."""
    shapes = {}
    for index in subgraph.inputs:
        tensor = subgraph.tensors[index]
        shape = [
            SymInt.of(max(extent, SAMPLE_SIZE)) if tensor.is_free(axis) else extent
            for axis, extent in enumerate(tensor.shape)
        ]
        if any(map(varies, shape)):
            shapes[index] = tuple(shape)
    return shapes

"""What the ops on strings have in common. A tensor of them holds `bytes` objects, which count against the limits."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import DTypeLike

from flatlite.base.arrays import Array
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.graph import Context

Text = str | bytes  # an attribute, which comes as bytes if it is not UTF-8
BYTES_PER_STRING = 48  # Python's, apart from the text


def require_strings(*specs: Spec) -> None:
    for spec in specs:
        require(spec.stored_type == "STRING", f"a tensor of {spec.stored_type} is given where strings are expected")


def require_flags(*specs: Spec) -> None:
    for spec in specs:
        require(spec.dtype == bool and spec.size == 1, f"{spec} is given where one bool is expected")


def check_text(context: Context, count: int, nbytes: float) -> None:
    """Refuse to make `count` strings that hold `nbytes` in all, if that is past the limits."""
    context.limits.check("tensor_bytes", count * BYTES_PER_STRING + int(nbytes), "its text")


def text_bytes(x: Array) -> int:
    return sum(map(len, x.flat))


def texts(context: Context, x: Array, growth: float = 1) -> Iterator[bytes]:
    """The strings, for an op that makes up to `growth` bytes of each of theirs. Many may be one long object."""
    check_text(context, x.size, text_bytes(x) * growth)
    for text in x.flat:
        context.check_time()
        yield text


def string_vector(strings: Iterable[bytes]) -> Array:
    """NumPy's own string types would drop zero bytes at the end."""
    return np.fromiter(strings, object)


def each_string(
    context: Context, function: Callable[[bytes], object], x: Spec, dtype: DTypeLike = object, growth: float = 1
) -> Prepared:
    """An op that maps each string of its first input to one value."""

    def run(strings: Array, *_constants: Array) -> Array:
        return np.fromiter(map(function, texts(context, strings, growth)), dtype).reshape(x.shape)

    return Prepared(Formula(run), [Spec(x.shape, dtype)])


def only_string(spec: Spec, name: str) -> bytes:
    require_strings(spec)
    require(spec.size == 1, f"the {name} must be one string, not {spec.size}")
    return bytes(spec.constant().item())


def raw(attribute: Text) -> bytes:
    return attribute.encode() if isinstance(attribute, str) else attribute

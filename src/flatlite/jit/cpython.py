"""Generated code as built-in functions of CPython, for the two calls that bound the speed of the smallest models.

A foreign call through ctypes takes half a microsecond, and checking and assigning a NumPy array takes one. A built-in
function costs a fraction of that. So two kernels are written to the calling convention of a C extension's functions
(`METH_FASTCALL`), and wrapped as such. Each is only a short cut: where it cannot serve, plain Python does the same.

Code is cached between processes, so it holds no addresses. Those of the C functions that it calls are in a NumPy
array, which CPython passes to it as `self`.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from ctypes import c_void_p, py_object
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from flatlite.base.arrays import Array
from flatlite.jit.kernel_spec import bind
from flatlite.jit.library import load
from flatlite.jit.targets import GENERIC

if TYPE_CHECKING:
    from flatlite.jit.language import Builder
    from flatlite.jit.memref import MemRef
    from flatlite.jit.values import Value

# The words of a NumPy array object, which NumPy's ABI fixes. The type is the last word of Python's object header.
DATA_WORD = object.__basicsize__ // 8
_TYPE_WORD = DATA_WORD - 1
_RANK_WORD = DATA_WORD + 1  # a C int
_SHAPE_WORD = DATA_WORD + 2
_DTYPE_WORD = DATA_WORD + 5
_FLAGS_WORD = DATA_WORD + 6  # a C int
_C_CONTIGUOUS = 1

_METH_FASTCALL = 0x80
_PYTHON_FUNCTIONS = (
    "PyBool_FromLong", "PyEval_RestoreThread", "PyEval_SaveThread", "PyLong_AsVoidPtr", "PyLong_FromLongLong",
    "PyObject_CallOneArg",
)  # fmt: skip
_C_FUNCTIONS = (*_PYTHON_FUNCTIONS, "memmove")

MAX_SET_BYTES = 2**16  # a larger copy gains nothing, and NumPy lets other threads run during it

Setter = Callable[[Any], bool]


def quick_call(kernel: Callable[..., int], arguments: ctypes.Array[Any]) -> Callable[[], int]:
    """The quickest form of `partial(kernel, arguments)`, for a kernel from `library.function`. It releases the GIL."""
    builtins = _builtins()
    is_emulated = not isinstance(kernel, ctypes._CFuncPtr)  # type: ignore[attr-defined]
    if builtins is None or is_emulated:
        return partial(kernel, arguments)
    owners = kernel, arguments
    return partial(builtins.call_kernel, _address_of(kernel), ctypes.addressof(arguments), owners)


def quick_setter(array: Array, setter: Setter) -> Setter:
    """A quicker form of `setter`, which copies a value of the same dtype and shape into `array` and returns True.

    A contiguous value with the very same dtype object is copied at once, and any other is passed on to `setter`.
    The array must be writeable, and hold no Python objects.
    """
    builtins = _builtins()
    if builtins is None or array.nbytes > MAX_SET_BYTES or not array.flags.c_contiguous:
        return setter
    return partial(builtins.set_array, array, array.nbytes, setter)


def call_kernel(k: Builder) -> None:
    """The built-in `call_kernel(address, address of its arguments, owners)`, which returns the kernel's status."""
    arguments = _python_arguments(k)
    kernel = _call_c(k, "PyLong_AsVoidPtr", arguments[0])
    words = _call_c(k, "PyLong_AsVoidPtr", arguments[1])
    thread_state = _call_c(k, "PyEval_SaveThread")
    status = k.call_at(kernel, k.words(words))
    _call_c(k, "PyEval_RestoreThread", thread_state)
    k.finish(_call_c(k, "PyLong_FromLongLong", status))


def set_array(k: Builder) -> None:
    """The built-in `set_array(array, its size in bytes, setter, value)`, which `quick_setter` describes."""
    arguments = _python_arguments(k)
    array = k.words(arguments[0])
    value = k.words(arguments[3])
    any_array = k.arguments  # which is `self`
    with k.when(value[_TYPE_WORD] == any_array[_TYPE_WORD]):  # only then does it have the other words
        rank = array.load(_RANK_WORD, np.int32)
        has_same_rank = value.load(_RANK_WORD, np.int32) == rank
        has_same_dtype = value[_DTYPE_WORD] == array[_DTYPE_WORD]
        is_contiguous = (value.load(_FLAGS_WORD, np.int32) & _C_CONTIGUOUS) != 0
        with k.when(has_same_rank & has_same_dtype & is_contiguous):
            has_same_shape = k.variable(k.constant(1, bool))
            with k.loop(rank) as axis:
                has_same_shape.value &= k.words(value[_SHAPE_WORD])[axis] == k.words(array[_SHAPE_WORD])[axis]
            with k.when(has_same_shape.value):
                size = _call_c(k, "PyLong_AsVoidPtr", arguments[1])
                _call_c(k, "memmove", array[DATA_WORD], value[DATA_WORD], size)
                k.finish(_call_c(k, "PyBool_FromLong", k.constant(1, np.int64)))
    k.finish(_call_c(k, "PyObject_CallOneArg", arguments[2], arguments[3]))


def _python_arguments(k: Builder) -> MemRef:
    """The addresses of the objects that the built-in was called with. They come after `self`, a kernel's argument."""
    k.emit.parameters.append("ptr %objects")
    return k.array("%objects", np.int64)


def _call_c(k: Builder, name: str, *words: Value) -> Value:
    """Call one of the `_C_FUNCTIONS`. Their arguments and results all fit 64-bit words."""
    function = k.words(k.arguments[DATA_WORD])[_C_FUNCTIONS.index(name)]
    operands = ", ".join(word.typed for word in words)
    return function.like(k.emit.value(f"call i64 {k.pointer(function)}({operands})"))


class _Builtins(NamedTuple):
    call_kernel: Callable[..., int]
    set_array: Callable[..., bool]


class _MethodDefinition(ctypes.Structure):
    """CPython's `PyMethodDef`."""

    _fields_ = (("name", ctypes.c_char_p), ("code", c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


@cache
def _builtins() -> _Builtins | None:
    """The built-in functions, or None if this Python does not export its C API, or its arrays have another layout."""
    try:
        addresses = [_address_of(getattr(ctypes.pythonapi, name)) for name in _PYTHON_FUNCTIONS]
        new_function = _python_function("PyCFunction_NewEx", py_object, c_void_p, py_object, c_void_p)
        keep_for_ever = _python_function("Py_IncRef", None, py_object)
    except AttributeError:
        return None
    if not _is_array_layout_known():
        return None
    table = np.array([*addresses, _address_of(ctypes.memmove)], np.uint64)

    kernels = [bind(call_kernel), bind(set_array)]
    codes = load({repr(kernel): kernel for kernel in kernels}, GENERIC)
    definitions = []
    for name, code in zip(_Builtins._fields, codes, strict=True):
        definitions.append(_MethodDefinition(name.encode(), code.address, _METH_FASTCALL, None))
    # A built-in function does not own its definition, and reads it even as it is freed. So these are never freed.
    keep_for_ever((definitions, codes))
    return _Builtins(*(new_function(ctypes.addressof(definition), table, None) for definition in definitions))


def _python_function(name: str, result_type: Any, *argument_types: Any) -> Callable[..., Any]:
    """A function of the C API. The attributes of `ctypes.pythonapi` will not do, as any module may set their types."""
    return ctypes.PYFUNCTYPE(result_type, *argument_types)((name, ctypes.pythonapi))


def _address_of(function: Any) -> int | None:
    """The address of the code behind one of ctypes' functions."""
    return c_void_p.from_buffer(function).value


def _is_array_layout_known() -> bool:
    """Whether an array's fields lie in the words that this module names."""
    sample = np.zeros((2, 3), np.float32)

    def field(word: int, c_type: Any = ctypes.c_size_t) -> Any:
        return c_type.from_address(id(sample) + 8 * word).value

    return bool(
        field(_TYPE_WORD) == id(np.ndarray)
        and field(DATA_WORD) == sample.ctypes.data
        and field(_RANK_WORD, ctypes.c_int) == sample.ndim
        and field(_DTYPE_WORD) == id(sample.dtype)
        and field(_FLAGS_WORD, ctypes.c_int) == sample.flags.num
    )

"""Conversions between float16 and float32. Float16 is only stored: a value holds its bits, and float32 computes.

A float16 has a sign, 5 bits of exponent with a bias of 15, and 10 of mantissa. A float32 has 8, a bias of 127, and 23.
The generic target converts with integer arithmetic, since without an instruction LLVM would call a library.
"""

from typing import Any

AnyValue = Any  # a `Value`, which converts itself with these functions and so cannot be imported here

# Bit patterns of float16.
_SIGN = 0x8000
_MAGNITUDE = 0x7FFF
_MIN_NORMAL = 0x0400
_INFINITY = 0x7C00
_NAN = 0x7E00

_EXTRA_BITS = 23 - 10  # of mantissa, in a float32
_REBIAS = (127 - 15) << 23  # added to a float32's bits, it turns the one exponent into the other
_REBIAS_NON_FINITE = (255 - 31) << 23  # the same for infinities and NaNs, whose exponent is all ones


def widened(x: AnyValue) -> AnyValue:
    """A float16 as a float32, which is exact."""
    k = x.k
    if k.target.has_float16:
        half = k.emit.value(f"bitcast {x.typed} to {_half_type(x)}")
        wide = k.constant(0, "float32", x.lanes)
        return wide.like(k.emit.value(f"fpext {_half_type(x)} {half} to {wide.type}"))

    bits = x.view("int16").astype("int32")  # sign extension puts the sign where a float32 has it
    magnitude = bits & _MAGNITUDE
    # A subnormal counts units of 2^−24. Converting that count goes by way of no float32 denormal, which is slow.
    subnormal = (magnitude.astype("float32") * 2.0**-24).view("int32")
    shifted = magnitude << _EXTRA_BITS
    normal = shifted + k.select(magnitude < _INFINITY, k.constant(_REBIAS, "int32"), _REBIAS_NON_FINITE)
    unsigned = k.select(magnitude < _MIN_NORMAL, subnormal, normal)
    sign = bits & -(2**31)
    return (unsigned | sign).view("float32")


def narrowed(x: AnyValue) -> AnyValue:
    """A float32 as the nearest float16, with ties to even."""
    k = x.k
    if k.target.has_float16:
        short = k.constant(0, "float16", x.lanes)
        half = k.emit.value(f"fptrunc {x.typed} to {_half_type(short)}")
        return short.like(k.emit.value(f"bitcast {_half_type(short)} {half} to {short.type}"))

    bits = abs(x).view("int32")
    # Add just under half of the last bit that is kept, and one more if that bit is set, so that a tie goes to even.
    nearly_rounded = bits - _REBIAS + 0xFFF
    last_kept_bit = (bits >> _EXTRA_BITS) & 1
    normal = k.minimum((nearly_rounded + last_kept_bit) >> _EXTRA_BITS, _INFINITY)
    # The last bit of 0.5 is worth 2^−24, as is a subnormal float16's, so this addition does the rounding.
    subnormal = (abs(x) + 0.5).view("int32") & 0x7FF
    is_nan = x != x
    magnitude = k.select(is_nan, _NAN, k.select(abs(x) < 2.0**-14, subnormal, normal))
    sign = (x.view("int32") >> 16) & _SIGN
    return (magnitude | sign).astype("int16").view("float16")


def _half_type(x: AnyValue) -> str:
    """LLVM's own float16 type, with as many lanes as `x`."""
    return f"<{x.lanes} x half>" if x.lanes else "half"

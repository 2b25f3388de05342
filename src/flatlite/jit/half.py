"""Float16, which is only stored: a value holds its bits, and arithmetic is done in float32."""

from typing import Any

AnyValue = Any  # that class converts itself with these functions, so it cannot be imported here


def widened(x: AnyValue) -> AnyValue:
    k = x.k
    if k.target.machine:
        half = k.emit.value(f"bitcast {x.typed} to {_as_half(x)}")
        wide = k.constant(0, "float32", x.lanes)
        return wide.like(k.emit.value(f"fpext {_as_half(x)} {half} to {wide.type}"))
    bits = x.view("int16").astype("int32")  # without an instruction, LLVM would call a library
    magnitude = bits & 0x7FFF
    subnormal = (magnitude.astype("float32") * 2.0**-24).view("int32")  # by way of no denormal, which is slow
    rebiased = (magnitude << 13) + k.select(magnitude < 0x7C00, k.constant(112 << 23, "int32"), 224 << 23)
    return (k.select(magnitude < 0x400, subnormal, rebiased) | (bits & -(2**31))).view("float32")


def narrowed(x: AnyValue) -> AnyValue:
    """To the nearest, with ties to even."""
    k, short = x.k, x.k.constant(0, "float16", x.lanes)
    if k.target.machine:
        half = k.emit.value(f"fptrunc {x.typed} to {_as_half(short)}")
        return short.like(k.emit.value(f"bitcast {_as_half(short)} {half} to {short.type}"))
    bits = abs(x).view("int32")
    normal = k.minimum((bits - (112 << 23) + 0xFFF + (bits >> 13 & 1)) >> 13, 0x7C00)
    subnormal = (abs(x) + 0.5).view("int32") & 0x7FF
    magnitude = k.select(x != x, 0x7E00, k.select(abs(x) < 2.0**-14, subnormal, normal))
    return (magnitude | (x.view("int32") >> 16 & 0x8000)).astype("int16").view("float16")


def _as_half(x: AnyValue) -> str:
    return f"<{x.lanes} x half>" if x.lanes else "half"

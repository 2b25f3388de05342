"""Drawing tensors, with scales that suit their values, and adding nodes to a graph."""

import math
import random

import numpy as np

from tests.fuzz.graphs.graph import F32, FEEDS, I8, I16, I32, I64, U8, Node, Tensor

KINDS = {"float32": F32, "int8": I8, "uint8": U8, "int16": I16, "hybrid": F32}
FLOAT_SLACK, HYBRID_SLACK = 2e-4, 4e-2  # of a tensor's largest value; a rounding that flips costs a hybrid op a step
NOT_ON_MICRO = "GELU", "RELU_N1_TO_1"
ONLY_INT8_ON_MICRO = "RESIZE_BILINEAR", "MIRROR_PAD", "REDUCE_MAX", "REDUCE_MIN"


class Unfit(Exception):
    """This op does not suit this tensor; another is tried."""


def need(condition: object) -> None:
    if not condition:
        raise Unfit


def ints(values: object) -> Tensor:
    array = np.array(values, I32)
    return Tensor(array.shape, I32, value=array)


def _is_sound_on_micro(op: str, inputs: list, out: Tensor) -> bool:
    """Whether TFLite Micro has the op for these integers, and none of its known faults."""
    x = inputs[2 if op == "TRANSPOSE_CONV" else 0]
    if op in NOT_ON_MICRO or (x.dtype == I16 and op in ONLY_INT8_ON_MICRO):
        return False
    if op == "TRANSPOSE_CONV" and x.dtype == I16 and inputs[-1].dtype == I32:  # it reads that bias as int64
        return False
    if op in ("LOGISTIC", "TANH") and x.dtype == I16 and x.scale > 5:  # its argument wraps
        return False
    return op in ("QUANTIZE", "DEQUANTIZE") or x.dtype in (I8, I16)


class Draft:
    """A graph under construction."""

    def __init__(self, seed: int, style: str, is_micro: bool) -> None:
        self.r, self.rng = random.Random(seed), np.random.default_rng(seed)
        drawn = self.r.choices(list(KINDS), (4, 7, 3, 3, 2))[0]
        self.kind, self.style = self.r.choice(("int8", "uint8", "int16")) if style == "wild" else drawn, style
        self.kind, self.is_micro = self.r.choice(("int8", "int16")) if is_micro else self.kind, is_micro
        self.is_large = self.chance(0.2) and style == "mixed"  # wide enough for bands, Winograd and work on two threads
        self.is_extreme = self.chance(0.25) or style == "wild"  # scales, zero points and values at their ends
        self.most_cells, self.most_work = (600_000, 6e7) if self.is_large else (60_000, 6e6)
        self.nodes: list[Node] = []
        self.tensors: list[Tensor] = []

    def chance(self, probability: float) -> bool:
        return self.r.random() < probability

    def channels(self) -> int:
        r = self.r
        odd = r.randint(1, 16) + 16 * r.choice((0, 0, 1, 1, 2, 3) if self.is_large else (0, 0, 1, 1, 2, 3, 4, 5, 8, 17))
        return r.choices((r.randint(1, 4), r.choice((8, 16, 32, 64)), odd), (2, 2, 6))[0]

    def fresh(self, shape: tuple[int, ...], dtype: np.dtype, rms: float) -> Tensor:
        """A tensor whose codes cover values of about `rms`."""
        rms = min(max(rms, 1e-12), 1e12)
        if dtype == F32:
            return Tensor(tuple(shape), dtype, rms=rms)
        r, info = self.r, np.iinfo(dtype)
        reach = 2 ** r.uniform(-5, 7) if self.is_extreme and self.chance(0.3) else r.uniform(1.5, 4)
        reach *= 2 ** r.uniform(-14, 14) if self.style == "wild" and self.chance(0.3) else 1
        scale = rms * reach * 2 / (info.max - info.min)
        scale = 2.0 ** round(math.log2(scale)) if self.chance(0.15) else scale  # these round on exact halves
        middle = (info.min + info.max + 1) // 2
        zero_points = middle, middle + r.randint(-40, 40), r.randint(info.min, info.max), info.min, info.max
        zero_point = r.choices(zero_points, (1, 1, 1, 2, 2) if self.is_extreme else (2, 5, 2, 1, 0))[0]
        return Tensor(
            tuple(shape), dtype, float(F32.type(scale)), 0 if dtype == I16 else zero_point, rms * min(reach, 1)
        )

    def like(self, x: Tensor, shape: object) -> Tensor:
        return Tensor(tuple(map(int, shape)), x.dtype, x.scale, x.zero_point, x.rms)

    def data(self, t: Tensor) -> np.ndarray:
        if t.dtype == F32:
            return np.asarray(self.rng.standard_normal(t.shape) * t.rms, F32)
        info = np.iinfo(t.dtype)
        if self.is_extreme and self.chance(0.3):
            return np.asarray(self.rng.choice([info.min, info.max], t.shape), t.dtype)
        return np.asarray(self.rng.integers(info.min, info.max, t.shape, endpoint=True), t.dtype)

    def fed(self, t: Tensor, constant: bool = False) -> Tensor:
        """Makes it a graph input, or a constant."""
        need(0 < t.size <= self.most_cells)
        arrays = [self.data(t) for _ in range(FEEDS)]
        t.value, t.feeds = (arrays[0], None) if constant else (None, arrays)
        if t.scale is not None:
            t.rms = t.scale * max(float(np.sqrt(np.mean((arrays[0].astype(float) - t.zero_point) ** 2))), 1)
        return t

    def add(self, op: str, inputs: list, out: Tensor, exact: bool = False, **options: object) -> Tensor:
        need(0 < out.size <= self.most_cells and min(out.shape, default=1) > 0)
        need(not self.is_micro or _is_sound_on_micro(op, inputs, out))
        slack = max(t.slack for t in inputs if t)
        if out.dtype == F32:
            is_hybrid = len(inputs) > 1 and inputs[0].dtype == F32 and inputs[1].dtype == I8
            out.slack = max(slack, HYBRID_SLACK if is_hybrid else 0 if exact else FLOAT_SLACK)
        elif slack:
            need(slack <= FLOAT_SLACK and slack * out.rms / out.scale < 0.5)
            out.slack = 1
        self.nodes.append(Node(op, inputs, out, options))
        self.tensors.append(out)
        return out

    def fused(self, out: Tensor) -> dict:
        names = ("NONE", "RELU", "RELU6", "RELU_N1_TO_1") if 0.01 < out.rms < 20 else ("NONE", "RELU", "NONE", "NONE")
        return {"fused_activation_function": self.r.choices(names, (6, 2, 1, 1))[0]}

    def layer(self, x: Tensor, shape: tuple, axis: int, depth: int, out_shape: tuple, hybrid: bool = True) -> tuple:
        """Weights, a bias and an output, for sums of `depth` products."""
        need(min(out_shape) > 0 and math.prod(out_shape) * depth <= self.most_work and math.prod(shape) < 2e6)
        r, rng, count = self.r, self.rng, shape[axis]
        gain = (10 ** r.uniform(-2, 2) if self.is_extreme and x.dtype != F32 else 1) / math.sqrt(depth)
        rms = x.rms * gain * math.sqrt(depth)
        if x.dtype == F32 and not (self.kind == "hybrid" and hybrid):
            values = rng.standard_normal(shape)
            if values.flat[0] > 0.5:  # about a third of the layers are pruned, to their largest weights
                values[abs(values) < 1] = 0
            weights = Tensor(shape, F32, value=(values * gain).astype(F32))
        else:
            low, high = (0, 255) if x.dtype == U8 else (-127, 127)
            at_ends = self.is_extreme and self.chance(0.3)
            value = rng.choice([low, high], shape) if at_ends else rng.integers(low, high, shape, endpoint=True)
            per_channel = x.dtype != U8 and self.chance(0.7)
            spread = 2 ** rng.uniform(
                -12 if self.is_extreme and self.chance(0.3) else -1, 1, count if per_channel else 1
            )
            zero_point = 0 if x.dtype != U8 else r.choice((0, 255, 128)) if self.is_extreme else r.randint(110, 146)
            dtype = U8 if x.dtype == U8 else I8
            weights = Tensor(shape, dtype, (gain / 74 * spread).astype(F32), zero_point, value=value.astype(dtype))
            weights.axis = axis if per_channel else 0
        real = rng.standard_normal(count) * rms / 2
        if x.dtype == F32:
            bias = Tensor((count,), F32, value=real.astype(F32))
        else:
            dtype, scale = I64 if x.dtype == I16 and self.chance(0.7) else I32, weights.scale * F32.type(x.scale)
            bias = Tensor((count,), dtype, scale, value=np.clip(real / scale, -(2**27), 2**27).astype(dtype))
        out = self.fresh(out_shape, x.dtype, rms)
        need(x.dtype != I16 or rms / out.scale < 2**26)  # LiteRT's result would wrap at 32 bits
        return weights, bias, out

    def window(self, x: Tensor, dilates: bool = True) -> tuple:
        """The kernel's size, the output's, and the options."""
        need(len(x.shape) == 4)
        r = self.r
        kernel = r.choices(((1, 1), (3, 3), (5, 5), (2, 2), (r.randint(1, 7), r.randint(1, 7))), (3, 5, 1, 1, 3))[0]
        strides = r.choices(((1, 1), (2, 2), (r.randint(1, 4), r.randint(1, 4))), (6, 2, 2))[0]
        dilations = (r.randint(1, 3), r.randint(1, 3)) if dilates and self.chance(0.2) else (1, 1)
        padding = r.choice(("SAME", "SAME", "VALID"))
        reach = [0 if padding == "SAME" else (k - 1) * d for k, d in zip(kernel, dilations, strict=True)]
        size = tuple(-(-(n - lost) // s) for n, lost, s in zip(x.shape[1:3], reach, strides, strict=True))
        need(min(size) > 0)
        options = {"padding": padding, "stride_h": strides[0], "stride_w": strides[1]}
        if dilates:
            options |= {"dilation_h_factor": dilations[0], "dilation_w_factor": dilations[1]}
        return kernel, size, options

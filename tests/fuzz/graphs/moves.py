"""The ways in which a graph can grow. Each takes a tensor, adds a node that reads it, and returns its output."""

import math

import numpy as np

from tests.fuzz.graphs.draft import FLOAT_SLACK, Draft, ints, need
from tests.fuzz.graphs.graph import F32, FEEDS, I8, I16, I32, SWAP, U8, Tensor


class Moves(Draft):
    def conv(self, x: Tensor) -> Tensor:
        (kernel, size, options), count, depth = self.window(x), self.channels(), x.shape[-1]
        if self.chance(0.12) and self.kind != "hybrid":
            groups = self.r.choice([g for g in range(1, 9) if depth % g == 0])
            depth, count = depth // groups, -(-count // groups) * groups
        w, bias, out = self.layer(x, (count, *kernel, depth), 0, math.prod(kernel) * depth, (x.shape[0], *size, count))
        if w.dtype == F32 and self.chance(0.08):
            w.feeds, w.value = [w.value] * FEEDS, None
        return self.add("CONV_2D", [x, w, bias], out, **options, **self.fused(out))

    def depthwise(self, x: Tensor) -> Tensor:
        (kernel, size, options), multiplier = self.window(x), self.r.choice((1, 1, 1, 1, 2, 3))
        count = x.shape[-1] * multiplier
        w, bias, out = self.layer(x, (1, *kernel, count), 3, math.prod(kernel), (x.shape[0], *size, count))
        if x.dtype == F32 and w.dtype == I8:  # LiteRT's hybrid kernel wants a scale for each channel
            w.scale, w.axis = np.resize(w.scale, count), 3
        need(bias.dtype != I32 or x.dtype != I16)
        return self.add(
            "DEPTHWISE_CONV_2D", [x, w, bias], out, depth_multiplier=multiplier, **options, **self.fused(out)
        )

    def transpose_conv(self, x: Tensor) -> Tensor:
        (kernel, _, options), count, depth = self.window(x, dilates=False), self.channels(), x.shape[-1]
        size = []
        for n, k, s in zip(x.shape[1:3], kernel, (options["stride_h"], options["stride_w"]), strict=True):
            size.append(
                (n - 1) * s + (1 if options["padding"] == "SAME" else k) + self.r.choice((s - 1, self.r.randrange(s)))
            )
        shape = (x.shape[0], *size, count)
        w, bias, out = self.layer(x, (count, *kernel, depth), 0, math.prod(kernel) * depth, shape, hybrid=False)
        inputs = [ints(shape), w, x] + [bias] * self.chance(0.7)
        return self.add("TRANSPOSE_CONV", inputs, out, **options, **self.fused(out))

    def dense(self, x: Tensor) -> Tensor:
        need(x.shape)
        keep, count = self.chance(0.5), self.channels()
        depth = x.shape[-1] if keep else math.prod(x.shape[self.r.randrange(len(x.shape)) :])
        shape = (*x.shape[:-1], count) if keep else (x.size // depth, count)
        w, bias, out = self.layer(x, (count, depth), 0, depth, shape)
        options = {"asymmetric_quantize_inputs": self.chance(0.5)} if x.dtype == F32 and w.dtype == I8 else {}
        inputs = [x, w, bias if self.chance(0.8) else None]
        return self.add("FULLY_CONNECTED", inputs, out, keep_num_dims=keep, **options, **self.fused(out))

    def batch_matmul(self, x: Tensor) -> Tensor:
        need(2 <= len(x.shape) <= 5 and x.dtype != U8)
        adj_x, adj_y, count = self.chance(0.3), self.chance(0.5), self.channels()
        rows, depth = x.shape[-2:][:: -1 if adj_x else 1]
        batch = [n if self.chance(0.6) else 1 for n in x.shape[:-2]][self.r.choice((0, 0, 1, 3)) :]
        shape = (*batch, *((count, depth) if adj_y else (depth, count)))
        options = {}
        if self.chance(0.25):  # attention: x against itself
            y, adj_y, count = x, not adj_x, rows
        elif self.kind == "hybrid" and x.dtype == F32 and len(x.shape) <= 3:  # LiteRT is wrong for more axes
            y = self.fresh(shape, I8, depth**-0.5)
            y.zero_point, options = 0, {"asymmetric_quantize_inputs": self.chance(0.5)}
            self.fed(y, constant=True).value.clip(-127, 127, out=y.value)
        else:
            y = self.fed(self.fresh(shape, x.dtype, depth**-0.5), constant=self.chance(0.5))
        need(x.size * count <= self.most_work)
        rms = x.rms * y.rms * (depth if y is x else depth**0.5)
        out = self.fresh((*x.shape[:-2], rows, count), x.dtype, rms)
        return self.add("BATCH_MATMUL", [x, y], out, adj_x=adj_x, adj_y=adj_y, **options)

    def attention(self, x: Tensor) -> Tensor:
        """Any move may come between its steps, so that some patterns fuse and others must not."""
        need(2 <= len(x.shape) <= 4 and x.dtype == F32 and x.slack <= FLOAT_SLACK and x.rms < 3)
        r, count = self.r, self.r.choice((x.shape[-2], self.channels()))

        def product(left: Tensor, columns: int, rms: float) -> Tensor:
            batch, adj_y = [n if self.chance(0.8) else 1 for n in left.shape[:-2]], self.chance(0.5)
            right = self.fed(self.fresh((*batch, *(left.shape[-1], columns)[:: -1 if adj_y else 1]), F32, rms))
            return self.add("BATCH_MATMUL", [left, right], self.fresh((*left.shape[:-1], columns), F32, 1), adj_y=adj_y)

        scores = product(x, count, x.shape[-1] ** -0.5)
        for _ in range(r.choice((0, 0, 1, 2))):
            scores = r.choice((self.binary, self.binary, self.activation, self.transpose, self.reshape))(scores)
        need(2 <= len(scores.shape) <= 5)
        weights = self.softmax(scores)
        return product(self.transpose(weights) if self.chance(0.1) else weights, self.channels(), 1)

    def update(self, x: Tensor) -> Tensor:
        need(x.dtype in (F32, I8))
        spans = self.spans(x)
        patch = self.fed(self.like(x, [stop - start for start, stop in spans]))
        start = Tensor((len(spans),), I32)
        start.feeds = [self.rng.integers(-1, np.add(x.shape, 1)).astype(I32) for _ in range(FEEDS)]
        return self.add("DYNAMIC_UPDATE_SLICE", [x, patch, start], self.like(x, x.shape), exact=True)

    def pool(self, x: Tensor) -> Tensor:
        kernel, size, options = self.window(x, dilates=False)
        if self.chance(0.1):
            kernel, size, options = x.shape[1:3], (1, 1), options | {"padding": "VALID"}
        out, op = self.like(x, (x.shape[0], *size, x.shape[3])), self.r.choice(("MAX_POOL_2D", "AVERAGE_POOL_2D"))
        return self.add(op, [x], out, filter_height=kernel[0], filter_width=kernel[1], **options, **self.fused(out))

    def binary(self, x: Tensor) -> Tensor:
        r = self.r
        op = r.choices(("ADD", "MUL", "SUB", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"), (8, 6, 4, 1, 1, 1))[0]
        selects = op in ("MAXIMUM", "MINIMUM")
        need(op != "SQUARED_DIFFERENCE" or x.dtype in (F32, I8))
        peers = [t for t in self.peers(x, same_codes=selects) if broadcasts(t.shape, x.shape)]
        if self.chance(0.55):
            y = r.choice([t for t in peers if t is not x] or peers)
        else:
            mixed = [r.choice((1, n)) if n > 1 else r.choice((1, 1, 1, 3)) for n in x.shape][r.choice((0, 0, 1)) :]
            shape = tuple(r.choice((x.shape, x.shape[-1:], (), mixed, mixed)))
            y = self.like(x, shape) if selects else self.fresh(shape, x.dtype, 1 if op == "MUL" else x.rms)
            self.fed(y, constant=self.chance(0.6))
        shape = np.broadcast_shapes(x.shape, y.shape)
        rms = x.rms * y.rms if op == "MUL" else math.hypot(x.rms, y.rms) ** (2 if op == "SQUARED_DIFFERENCE" else 1)
        out = self.like(x, shape) if selects else self.fresh(shape, x.dtype, rms)
        options = self.fused(out) if op in ("ADD", "MUL", "SUB") else {}
        if op in ("ADD", "SUB") and x.dtype == I16:
            options["pot_scale_int16"] = False
        return self.add(op, r.sample([x, y], 2), out, **options)

    def peers(self, x: Tensor, same_codes: bool) -> list[Tensor]:
        alike = [t for t in self.tensors if t.dtype == x.dtype and (t.dtype == F32 or not t.slack)]
        return [t for t in alike if not same_codes or (t.scale, t.zero_point) == (x.scale, x.zero_point)]

    def concat(self, x: Tensor) -> Tensor:
        need(x.shape)
        r, rank = self.r, len(x.shape)
        axis, rescales = r.choice((rank - 1, r.randrange(rank))), x.dtype == U8 and self.chance(0.5)
        before, after, parts = x.shape[:axis], x.shape[axis + 1 :], [x]
        peers = [t for t in self.peers(x, not rescales) if len(t.shape) == rank]
        peers = [t for t in peers if (t.shape[:axis], t.shape[axis + 1 :]) == (before, after)]
        for _ in range(r.choice((1, 1, 2, 3))):
            other = self.like(x, (*before, r.randint(1, 20), *after))
            parts.append(r.choice(peers) if self.chance(0.6) else self.fed(other, constant=self.chance(0.3)))
        r.shuffle(parts)
        shape = (*before, sum(t.shape[axis] for t in parts), *after)
        out = self.fresh(shape, U8, x.rms) if rescales else self.like(x, shape)
        need(not rescales or max(t.scale for t in parts) < 2**22 * out.scale)  # LiteRT's steps would pass 32 bits
        out.rms = max(t.rms for t in parts)
        return self.add("CONCATENATION", parts, out, exact=True, axis=axis - rank * self.chance(0.3))

    def pad(self, x: Tensor) -> Tensor:
        need(1 <= len(x.shape) <= 5)
        r, op = self.r, self.r.choice(("PAD", "PAD", "PADV2", "MIRROR_PAD"))
        mode = r.choice(("REFLECT", "SYMMETRIC"))
        most = [min(3, n - (mode == "REFLECT")) if op == "MIRROR_PAD" else 3 for n in x.shape]
        margins = [
            [r.randint(0, m), r.randint(0, m)] if self.chance(0.6 if axis else 0.2) else [0, 0]
            for axis, m in enumerate(most)
        ]
        inputs = [x, ints(margins)] + [self.fed(self.like(x, (1,)), constant=self.chance(0.8))] * (op == "PADV2")
        out = self.like(x, [n + sum(m) for n, m in zip(x.shape, margins, strict=True)])
        return self.add(op, inputs, out, exact=True, **({"mode": mode} if op == "MIRROR_PAD" else {}))

    def spans(self, x: Tensor) -> list[tuple[int, int]]:
        need(1 <= len(x.shape) <= 5)
        starts = [self.r.randint(0, n // 2) if self.chance(0.4) else 0 for n in x.shape]
        return [(s, self.r.randint(s + 1, n) if self.chance(0.4) else n) for s, n in zip(starts, x.shape, strict=True)]

    def slice(self, x: Tensor) -> Tensor:
        spans = self.spans(x)
        sizes = [stop - start for start, stop in spans]
        return self.add("SLICE", [x, ints([s for s, _ in spans]), ints(sizes)], self.like(x, sizes), exact=True)

    def strided_slice(self, x: Tensor) -> Tensor:
        cuts = []
        for (start, stop), n in zip(self.spans(x), x.shape, strict=True):
            step = self.r.choice((1, 1, 1, 1, 2, 3, 5, -1, -2))
            cuts.append((start, stop, step) if step > 0 else (stop - 1, start - 1 - n, step))
        out = self.like(x, [len(range(n)[slice(*cut)]) for cut, n in zip(cuts, x.shape, strict=True)])
        return self.add("STRIDED_SLICE", [x, *map(ints, zip(*cuts, strict=True))], out, exact=True)

    def resize(self, x: Tensor) -> Tensor:
        need(len(x.shape) == 4)
        r, factor = self.r, self.r.choice((2, 2, 3, 4, 0, 0, 0))
        size = [n * factor or r.randint(1, 2 * n + 3) for n in x.shape[1:3]]
        corners, centres = r.choice(((False, False), (True, False), (False, True)))
        op, out = (
            r.choice(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")),
            self.like(x, (x.shape[0], *size, x.shape[3])),
        )
        return self.add(op, [x, ints(size)], out, align_corners=corners, half_pixel_centers=centres)

    def reduce(self, x: Tensor) -> Tensor:
        need(x.shape)
        r, rank, keep = self.r, len(x.shape), self.chance(0.6)
        op = r.choices(("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"), (6, 2, 1, 1))[0]
        axes = [1, 2] if rank == 4 and self.chance(0.5) else r.sample(range(rank), r.randint(1, min(rank, 3)))
        shape = [1 if axis in axes else n for axis, n in enumerate(x.shape) if keep or axis not in axes]
        count = x.size // math.prod(shape)
        need(x.dtype != I16 or count < 2**15)  # LiteRT's sum would wrap
        rescales = op == "SUM" or (op == "MEAN" and self.chance(0.7))
        out = (
            self.fresh(shape, x.dtype, x.rms * (count**0.75 if op == "SUM" else 0.5))
            if rescales
            else self.like(x, shape)
        )
        return self.add(op, [x, ints(axes)], out, keep_dims=keep)

    def unit(self, x: Tensor, signed: bool) -> Tensor:
        """The output that LiteRT prescribes for values in [0, 1] or [-1, 1]."""
        if x.dtype == F32:
            need(x.rms < 8)  # or errors in x grow too much
            return Tensor(x.shape, F32, rms=0.5)
        if x.dtype == I16:
            return Tensor(x.shape, I16, 2.0**-15, 0, 0.5)
        return Tensor(x.shape, x.dtype, 2.0 ** (signed - 8), np.iinfo(x.dtype).min + 128 * signed, 0.5)

    def softmax(self, x: Tensor) -> Tensor:
        need(x.shape and (x.dtype == F32 or (x.shape[-1] < 500 and x.scale > 1e-6)))  # LiteRT overflows on long rows
        out = self.unit(x, signed=False)
        out.rms = x.shape[-1] ** -0.7
        return self.add("SOFTMAX", [x], out, beta=self.r.choice((1.0, 1.0, 0.5, 2.5)))

    def activation(self, x: Tensor) -> Tensor:
        names = ["LOGISTIC", "LOGISTIC", "TANH", "RELU", "RELU6", "LEAKY_RELU"]
        names += ["HARD_SWISH", "GELU", "RELU_N1_TO_1"] * (x.dtype != I16) + ["ELU"] * (x.dtype in (F32, I8))
        op = self.r.choice(names + ["ABS"] * (x.dtype != U8))
        need(x.rms < 20 or op in ("RELU", "LEAKY_RELU", "ABS") or x.dtype != F32)
        out = self.unit(x, op == "TANH") if op in ("LOGISTIC", "TANH") else self.fresh(x.shape, x.dtype, x.rms)
        if x.dtype != F32:  # past these, LiteRT's shifts and bounds overflow
            need(op != "HARD_SWISH" or out.scale < 128 * x.scale)
            need(op not in ("LOGISTIC", "TANH", "RELU6", "RELU_N1_TO_1") or min(x.scale, out.scale) > 3e-9)
        options = {
            "LEAKY_RELU": {"alpha": self.r.choice((0.1, 0.2, 0.5, 1.5))},
            "GELU": {"approximate": self.chance(0.5)},
        }
        self.add(op, [x], out, **options.get(op, {}))
        if op == "LOGISTIC" and self.chance(0.5):  # SiLU
            return self.add("MUL", [x, out], self.fresh(x.shape, x.dtype, x.rms))
        return out

    def prelu(self, x: Tensor) -> Tensor:
        need(x.shape and len(x.shape) <= 4 and x.dtype != I16)
        alpha = self.fed(self.fresh(x.shape[-1:], x.dtype, 0.3), constant=True)
        return self.add("PRELU", [x, alpha], self.fresh(x.shape, x.dtype, x.rms))

    def transpose(self, x: Tensor) -> Tensor:
        need(len(x.shape) > 1)
        order = self.r.sample(range(len(x.shape)), len(x.shape))
        return self.add("TRANSPOSE", [x, ints(order)], self.like(x, [x.shape[axis] for axis in order]), exact=True)

    def reshape(self, x: Tensor) -> Tensor:
        shape, rest = [], x.size
        for _ in range(self.r.choice((0, 1, 2, 3, 3, 3, 4))):
            shape.append(self.r.choice([n for n in range(1, min(rest, 24) + 1) if rest % n == 0]))
            rest //= shape[-1]
        return self.add("RESHAPE", [x, ints([*shape, rest])], self.like(x, [*shape, rest]), exact=True)

    def shuffle_blocks(self, x: Tensor) -> Tensor:
        need(len(x.shape) == 4 and x.dtype != I16)
        (n, h, w, c), k = x.shape, self.r.choice((2, 2, 3))
        if c % (k * k) == 0:
            return self.add(
                "DEPTH_TO_SPACE", [x], self.like(x, (n, h * k, w * k, c // k // k)), exact=True, block_size=k
            )
        need(h % k == w % k == 0)
        return self.add("SPACE_TO_DEPTH", [x], self.like(x, (n, h // k, w // k, c * k * k)), exact=True, block_size=k)

    def convert(self, x: Tensor) -> Tensor:
        if x.dtype != F32 and self.chance(0.4):
            return self.add("DEQUANTIZE", [x], self.fresh(x.shape, F32, x.rms), exact=True)
        targets = {F32: (I8, U8, I16), I8: (I8, U8, I16), U8: (I8, U8), I16: (I8, I16)}[x.dtype]
        return self.add("QUANTIZE", [x], self.fresh(x.shape, self.r.choice(targets), x.rms))

    def remember(self, x: Tensor) -> Tensor:
        need(x.shape)
        return self.add(SWAP, [x, self.fed(self.like(x, x.shape), constant=True)], self.like(x, x.shape), exact=True)


def broadcasts(a: tuple[int, ...], b: tuple[int, ...]) -> bool:
    return all(m == n or 1 in (m, n) for m, n in zip(a[::-1], b[::-1], strict=False))

"""A graph as data, with the values of its inputs."""

import math
from dataclasses import dataclass, field

import numpy as np

from flatlite import ModelBuilder

F32, I8, U8, I16, I32, I64 = map(np.dtype, ("float32", "int8", "uint8", "int16", "int32", "int64"))
FEEDS = 2  # the second run shows what the first left behind
SWAP = "SWAP"  # stands for a resource variable, which gives its old value and takes the input's


@dataclass(eq=False)
class Tensor:
    shape: tuple[int, ...]
    dtype: np.dtype
    scale: float | np.ndarray | None = None
    zero_point: int = 0
    rms: float = 1.0  # a guess at the size of the real values, from which later scales are chosen
    slack: float = 0.0  # allowed error: relative for floats, in steps for integers
    value: np.ndarray | None = None  # of a constant
    axis: int = 0
    feeds: list[np.ndarray] | None = None  # of a graph input; shrinking fills them in for the others

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __str__(self) -> str:
        if self.value is not None and self.scale is None and self.dtype == I32 and self.size <= 10:
            return str(self.value.tolist())
        text = f"{'const ' * (self.value is not None)}{self.dtype}{list(self.shape)}"
        if self.scale is None:
            return text
        return f"{text}(s={np.ravel(self.scale)[0]:.4g}{'..' * (np.size(self.scale) > 1)},z={self.zero_point})"


@dataclass(eq=False)
class Node:
    op: str
    inputs: list[Tensor | None]
    output: Tensor
    options: dict = field(default_factory=dict)


@dataclass
class Graph:
    nodes: list[Node]
    exposed: list[Tensor]  # outputs besides the tensors that nothing reads

    @property
    def inputs(self) -> list[Tensor]:
        written = {node.output for node in self.nodes}
        read = (t for node in self.nodes for t in node.inputs if t and t.value is None and t not in written)
        return list(dict.fromkeys(read))

    @property
    def outputs(self) -> list[Tensor]:
        read = {t for node in self.nodes for t in node.inputs}
        return [node.output for node in self.nodes if node.output not in read or node.output in self.exposed]

    def build(self) -> bytes:
        b, index = ModelBuilder(), {None: None}

        def quantization(t: Tensor) -> dict:
            return {} if t.scale is None else {"scale": t.scale, "zero_point": t.zero_point, "axis": t.axis}

        if any(node.op == SWAP for node in self.nodes):
            setup = b.subgraph()
            b.op("CALL_ONCE", [], [], init_subgraph_index=setup.index)
        for number, t in enumerate(self.inputs):
            index[t] = b.input(f"in{number}", t.shape, t.dtype, **quantization(t))
        for node in self.nodes:
            for t in node.inputs:
                if t not in index:
                    index[t] = b.constant(t.value, **quantization(t))
            out = node.output
            index[out] = b.tensor(out.shape, out.dtype, **quantization(out))
            if node.op != SWAP:
                b.op(node.op, [index[t] for t in node.inputs], index[out], **node.options)
                continue
            (x, first), name = node.inputs, f"v{index[out]}"
            mine, theirs = (g.op("VAR_HANDLE", [], g.tensor((), "RESOURCE"), shared_name=name) for g in (b, setup))
            setup.op("ASSIGN_VARIABLE", [theirs, setup.constant(first.value, **quantization(first))], [])
            b.op("READ_VARIABLE", [mine], index[out])
            b.op("ASSIGN_VARIABLE", [mine, index[x]], [])
        b.output(*(index[t] for t in self.outputs))
        return b.build()

    def __str__(self) -> str:
        names = {t: f"in{i}" for i, t in enumerate(self.inputs)} | {n.output: f"t{i}" for i, n in enumerate(self.nodes)}
        lines = [f"{names[t]}: {t}" for t in self.inputs]
        for node in self.nodes:
            arguments = [names.get(t) or str(t) for t in node.inputs] + [f"{k}={v}" for k, v in node.options.items()]
            mark = " OUT" * (node.output in self.outputs)
            lines.append(f"{names[node.output]}: {node.output}{mark} = {node.op}({', '.join(arguments)})")
        return "\n".join("    " + line for line in lines)

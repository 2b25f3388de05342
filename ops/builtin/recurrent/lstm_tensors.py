"""The tensors of one LSTM layer, by role."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from flatlite.base.arrays import Array
from flatlite.ops.builtin.recurrent.common import present
from flatlite.ops.contract import require

GATE_NAMES = ("input gate", "forget gate", "cell gate", "output gate")
LAYER_INPUTS = 24


class GateTensors(NamedTuple):
    """Each is a Spec at prepare and an array in a run, or None if the gate does without it."""

    weights: Any  # [cells, depth]
    recurrent: Any  # [cells, outputs], or the diagonal [cells]
    peephole: Any  # [cells]
    bias: Any  # [cells]
    norm: Any  # [cells]: layer normalisation, after which the bias is added
    aux: Any  # [cells, the auxiliary input's depth]


class LstmTensors(NamedTuple):
    gates: tuple[GateTensors, ...]  # in the order of GATE_NAMES
    projection: Any  # [outputs, cells]
    projection_bias: Any
    output_state: Any
    cell_state: Any

    @classmethod
    def of(cls, inputs: Sequence[Any], aux: Sequence[Any] = (None,) * 4) -> "LstmTensors":
        """Sort the inputs that follow the sequence itself in an LSTM or UNIDIRECTIONAL_SEQUENCE_LSTM node."""
        require(len(inputs) < LAYER_INPUTS, f"it has {1 + len(inputs)} inputs, expected at most {LAYER_INPUTS}")
        t = [None, *inputs, *[None] * (LAYER_INPUTS - 1 - len(inputs))]
        peepholes = t[9], t[10], None, t[11]
        return cls(tuple(map(GateTensors, t[1:5], t[5:9], peepholes, t[12:16], t[20:24], aux)), *t[16:20])

    @property
    def is_coupled(self) -> bool:
        """Whether one minus the forget gate stands in for the input gate (CIFG)."""
        return self.gates[0].weights is None

    def named_gates(self) -> Iterator[tuple[int, str, GateTensors]]:
        """The number, name and tensors of each gate that there is."""
        return ((n, GATE_NAMES[n], self.gates[n]) for n in range(self.is_coupled, 4))

    def states(self, batch: int) -> tuple[Array, Array]:
        """Writable views of the output state and the cell state, with a row for each sample."""
        cells = len(self.gates[-1].weights)
        outputs = cells if self.projection is None else len(self.projection)
        return self.output_state.reshape(batch, outputs), self.cell_state.reshape(batch, cells)

    def sizes(self) -> tuple[int, int]:
        """The numbers of cells and of outputs, once the optional tensors are found to agree."""
        last = self.gates[-1]
        cells = present(last.weights, "output gate's weights", rank=2).shape[0]
        outputs = cells if self.projection is None else present(self.projection, "projection", rank=2).shape[0]
        require(cells > 0, "it has no cells")
        require(self.projection or not self.projection_bias, "it has a projection bias but no projection")
        first = self.gates[0]
        require(
            not self.is_coupled or not any((first.recurrent, first.bias, first.norm)),
            "it has some of the input gate's tensors, but not its weights",
        )
        for number, name, gate in self.named_gates():
            for role in ("norm", "aux") if number == 2 else ("peephole", "norm", "aux"):
                agrees = (getattr(gate, role) is None) == (getattr(last, role) is None)
                require(agrees, f"only one of its {name} and its output gate has {role} weights")
        require(self.output_state is not self.cell_state, "its output state and its cell state are not two tensors")
        return cells, outputs

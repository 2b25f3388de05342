"""The tensors of one LSTM layer, by role.

Each gate adds up its weights · x, its recurrent weights · the last output, and its bias. A time step is then:

    cell state = forget gate × cell state + input gate × cell gate
    output = output gate × activation(cell state)

The cell gate ends in the layer's activation, and the other three in a sigmoid. A layer may also have peepholes, by
which gates see the cell state; layer normalisation of each gate's sum; and a projection of the output.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from flatlite.base.arrays import Array
from flatlite.ops.builtin.recurrent.common import by_input_number, required
from flatlite.ops.contract import require

GATE_NAMES = ("input gate", "forget gate", "cell gate", "output gate")
LAYER_INPUTS = 24

# A gate's value, from the number of the time step, the last output and the cell state.
GateFunction = Callable[[int, Array, Array], Array]


class GateTensors(NamedTuple):
    """The tensors of one gate. Each is a Spec at prepare and an array in a run, or None if the gate lacks it."""

    weights: Any  # [cells, depth]
    recurrent: Any  # [cells, outputs], or the diagonal [cells]
    peephole: Any  # [cells]
    bias: Any  # [cells]
    norm: Any  # [cells]: layer normalisation, after which the bias is added
    aux: Any  # [cells, the auxiliary input's depth]


class LstmTensors(NamedTuple):
    """An LSTM layer's weights and state. As in `GateTensors`, each is a Spec, an array or None."""

    gates: tuple[GateTensors, ...]  # in the order of GATE_NAMES
    projection: Any  # [outputs, cells]
    projection_bias: Any
    output_state: Any
    cell_state: Any

    @classmethod
    def of(cls, inputs: Sequence[Any], aux: Sequence[Any] = (None,) * 4) -> "LstmTensors":
        """Sort the inputs that follow the sequence itself in an LSTM or UNIDIRECTIONAL_SEQUENCE_LSTM node.

        `aux` has each gate's weights for the auxiliary input of a bidirectional op.
        """
        numbered = by_input_number(inputs, LAYER_INPUTS)
        weights = numbered[1:5]
        recurrent = numbered[5:9]
        peepholes = numbered[9], numbered[10], None, numbered[11]  # the cell gate has none
        biases = numbered[12:16]
        projection, projection_bias, output_state, cell_state = numbered[16:20]
        norms = numbered[20:24]
        gates = tuple(map(GateTensors, weights, recurrent, peepholes, biases, norms, aux))
        return cls(gates, projection, projection_bias, output_state, cell_state)

    @property
    def is_coupled(self) -> bool:
        """Whether one minus the forget gate stands in for the input gate (CIFG)."""
        return self.gates[0].weights is None

    def named_gates(self) -> Iterator[tuple[int, str, GateTensors]]:
        """The number, name and tensors of each gate that there is."""
        first = 1 if self.is_coupled else 0
        for number in range(first, len(GATE_NAMES)):
            yield number, GATE_NAMES[number], self.gates[number]

    def states(self, batch: int) -> tuple[Array, Array]:
        """Writable views of the output state and the cell state, with a row for each sample."""
        cells = len(self.gates[-1].weights)
        outputs = cells if self.projection is None else len(self.projection)
        return self.output_state.reshape(batch, outputs), self.cell_state.reshape(batch, cells)

    def sizes(self) -> tuple[int, int]:
        """The numbers of cells and of outputs. It takes Specs, and also checks that the optional tensors agree."""
        last = self.gates[-1]
        cells = required(last.weights, "output gate's weights", rank=2).shape[0]
        outputs = cells if self.projection is None else required(self.projection, "projection", rank=2).shape[0]
        require(cells > 0, "it has no cells")
        require(self.projection or not self.projection_bias, "it has a projection bias but no projection")
        first = self.gates[0]
        require(
            not self.is_coupled or not any((first.recurrent, first.bias, first.norm)),
            "it has some of the input gate's tensors, but not its weights",
        )
        for _, name, gate in self.named_gates():
            roles = ("norm", "aux") if name == "cell gate" else ("peephole", "norm", "aux")
            for role in roles:
                agrees = (getattr(gate, role) is None) == (getattr(last, role) is None)
                require(agrees, f"only one of its {name} and its output gate has {role} weights")
        require(self.output_state is not self.cell_state, "its output state and its cell state are not two tensors")
        return cells, outputs

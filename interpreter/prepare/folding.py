"""Constant folding: running a node once, during preparation, if all its inputs are constants.

    c = ADD(constant [1, 2], constant [3, 4])        c is the constant [4, 6]
    y = MUL(x, c)                               →    y = MUL(x, c)

The node stays in the graph with no op, and its outputs' Specs hold their values. Ops such as SHAPE, which need only
their inputs' shapes, fold themselves in their prepare step.
"""

from functools import partial

from flatlite.base.arrays import Array, read_only
from flatlite.interpreter.prepare.budget import Budget
from flatlite.interpreter.prepare.context import ModelContext
from flatlite.ops.contract import Spec
from flatlite.ops.evaluate import evaluate_once, may_be_shapes
from flatlite.ops.graph import Node
from flatlite.shapes.sizes import is_symbolic


class ConstantFolder:
    """Folds the nodes of one subgraph, and counts their results against the budget.

    Once a survey has folded all that it may, results are only counted, and their nodes keep their ops. Such a result
    still counts as a constant, so that what would be folded from it is counted too.
    """

    def __init__(self, context: ModelContext, budget: Budget) -> None:
        self._context = context
        self._budget = budget
        self._only_counted: set[Spec] = set()

    def is_constant(self, spec: Spec) -> bool:
        return spec.value is not None or spec in self._only_counted

    def fold(self, node: Node) -> Node:
        """The node with its outputs as constants, if they can be nothing else. Otherwise the node as it is."""
        if not self._is_foldable(node):
            return node
        self._budget.spend_on_constants(sum(spec.nbytes for spec in node.outputs))
        if self._budget.only_counts and not self._is_needed_by_survey(node):
            self._only_counted.update(node.outputs)
            return node
        results = self._evaluate(node)
        if node.dynamic:  # its size was not known above
            self._budget.spend_on_constants(sum(result.nbytes for result in results))
        pairs = zip(node.outputs, results, strict=True)
        outputs = tuple(spec.shaped(result.shape, read_only(result)) for spec, result in pairs)
        return node._replace(op=None, outputs=outputs, scratch=(), dynamic=False)

    def _is_foldable(self, node: Node) -> bool:
        """Whether the node is a pure function of constants."""
        inputs = [spec for spec in node.inputs if spec]
        if node.op is None or not inputs or not all(map(self.is_constant, inputs)):
            return False
        has_resources = any(spec.stored_type == "RESOURCE" for spec in (*inputs, *node.outputs))
        may_have_effects = node.state or has_resources or not node.is_stock
        calls_subgraphs = getattr(node.op, "calls_subgraphs", False)  # they may have effects, or never end
        return not (may_have_effects or calls_subgraphs)

    def _is_needed_by_survey(self, node: Node) -> bool:
        """Whether a survey that only counts must still fold the node, since later shapes may depend on its results."""
        return not node.dynamic and may_be_shapes(node.outputs) and self._only_counted.isdisjoint(node.inputs)

    def _evaluate(self, node: Node) -> list[Array]:
        values = [spec.value if spec else None for spec in node.inputs]
        if any(map(is_symbolic, values)):
            from flatlite.ops.decomposition import fold_symbolic  # only a trace needs it

            return [fold_symbolic(node, values)]
        return self._context.timed(partial(evaluate_once, node, values))()

"""Which op runs each of a model's operators."""

from collections.abc import Mapping
from functools import cached_property

from flatlite.base.errors import OpError
from flatlite.ops.registry import BUILT_IN_OPS, FOREIGN_OPS, Registration
from flatlite.ops.user import UserOp, installed_ops
from flatlite.schema.model import ACCELERATORS, Model, Operator, Subgraph


class OpFinder:
    """The user's ops come first, then the stock ones, those of installed packages, and other runtimes'."""

    def __init__(self, model: Model, given: Mapping[str, Registration]) -> None:
        self._model = model
        self.given = dict(given)

    def find(self, operator: Operator) -> Registration | None:
        if found := self.given.get(operator.name):
            return found
        found = BUILT_IN_OPS.find(operator.name)
        if found and operator.version <= (found.version or operator.version):
            return found
        return self._installed.get(operator.name) or FOREIGN_OPS.find(operator.name)

    def resolve(self, operator: Operator) -> Registration:
        if found := self.find(operator):
            return found
        if operator.name in ACCELERATORS:
            raise compiled_elsewhere(operator.name)
        raise OpError(
            f"the model needs ops that are not registered: {', '.join(map(repr, self.missing()))}. Write each as "
            f"a NumPy function under @flatlite.custom_op({operator.name!r}), and pass it in "
            "Interpreter(..., ops=[...]) or --ops FILE.py"
        )

    def require_all(self, subgraph: Subgraph) -> None:
        for operator in subgraph.operators:
            self.resolve(operator)

    def missing(self) -> list[str]:
        missing = [op for subgraph in self._model.subgraphs for op in subgraph.operators if not self.find(op)]
        return sorted({f"{op.name} version {op.version}" if BUILT_IN_OPS.find(op.name) else op.name for op in missing})

    def is_stock(self, operator: Operator) -> bool:
        return operator.name not in self.given and not isinstance(self.find(operator), UserOp)

    @cached_property
    def _installed(self) -> dict[str, Registration]:
        return installed_ops()


def compiled_elsewhere(name: str) -> OpError:
    return OpError(
        f"the model was compiled for {ACCELERATORS[name]}, so its op {name!r} holds only that device's code; "
        "use the model from before that compiler"
    )

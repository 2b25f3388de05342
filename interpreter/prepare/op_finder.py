"""Which op runs each of a model's operators."""

from collections.abc import Mapping
from functools import cached_property

from flatlite.base.errors import OpError
from flatlite.ops.flex.unprefixed import find_unprefixed
from flatlite.ops.registry import BUILT_IN_OPS, FOREIGN_OPS, Registration
from flatlite.ops.user import UserOp, installed_ops
from flatlite.schema.model import ACCELERATORS, Model, Operator, Subgraph


class OpFinder:
    """The op resolver of one model: it finds the op that runs each operator, by name and version.

    The user's ops come first, then the built-in ones, those of installed packages, and other runtimes'.
    Last comes TensorFlow's op of that name, where the name lacks its `Flex`.
    """

    def __init__(self, model: Model, given: Mapping[str, Registration]) -> None:
        self._model = model
        self.given = dict(given)

    def find(self, operator: Operator) -> Registration | None:
        """The operator's op, or None. A built-in op does not serve a version newer than it knows."""
        if found := self.given.get(operator.name):
            return found
        found = BUILT_IN_OPS.find(operator.name)
        if found and (not found.version or operator.version <= found.version):
            return found
        if other := self._installed.get(operator.name) or FOREIGN_OPS.find(operator.name):
            return other
        return None if found else find_unprefixed(operator)

    def resolve(self, operator: Operator) -> Registration:
        """The operator's op. If there is none, the error names all the ops that the model lacks."""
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
        """Refuse a subgraph unless each of its operators has an op."""
        for operator in subgraph.operators:
            self.resolve(operator)

    def missing(self) -> list[str]:
        """The sorted names of the model's ops that nothing gives, each with its version if that is the reason."""
        names = set()
        for subgraph in self._model.subgraphs:
            for operator in subgraph.operators:
                if self.find(operator):
                    continue
                if BUILT_IN_OPS.find(operator.name):
                    names.add(f"{operator.name} version {operator.version}")
                else:
                    names.add(operator.name)
        return sorted(names)

    def is_built_in(self, operator: Operator) -> bool:
        """Whether the operator runs flatlite's own op, built-in or foreign, and so means what its name says."""
        return operator.name not in self.given and not isinstance(self.find(operator), UserOp)

    @cached_property
    def _installed(self) -> dict[str, Registration]:
        """The ops of installed packages, which are slow to look for."""
        return installed_ops()


def compiled_elsewhere(name: str) -> OpError:
    """The error for an op that an accelerator's compiler put into the model."""
    return OpError(
        f"the model was compiled for {ACCELERATORS[name]}, so its op {name!r} holds only that device's code; "
        "use the model from before that compiler"
    )

import importlib
import pkgutil

import flatlite.compiler.lowering as package
from flatlite.compiler.lowering.rules import RULES
from flatlite.ops.registry import BUILT_IN_OPS, FOREIGN_OPS


def test_every_rule_can_be_found_by_its_op_s_name_alone():
    """A name that the source only computes would work once its module happened to be imported."""
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
    assert len(RULES._items) > 100
    for name, rule in RULES._items.items():
        assert rule.__module__ in RULES.modules[name]
        assert BUILT_IN_OPS.find(name) or FOREIGN_OPS.find(name), f"there is a rule for {name}, but no op"

from collections import Counter

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert
from ai_edge_litert.schema_py_generated import BuiltinOperator

import flatlite
from flatlite import Spec
from flatlite.ops import index
from flatlite.ops.registry import BUILT_IN_OPS, FOREIGN_OPS, Registration, named_ops
from tests.support.small_models import load, one_op


def litert_registers(name):
    try:
        load(one_op(name, [1]), litert, allocate=False)
    except ValueError as error:
        return "Didn't find op" not in str(error)
    return True


def names_in_several_modules(names_by_module):
    counts = Counter(name for names in names_by_module.values() for name in names.split())
    return [name for name, count in counts.items() if count > 1]


def test_every_builtin_of_litert_resolves():
    names = [name for name in vars(BuiltinOperator) if name.isupper() and name not in ("CUSTOM", "DELEGATE")]
    registered = [name for name in names if not name.startswith("PLACEHOLDER") and litert_registers(name)]
    assert len(registered) == 172
    assert [name for name in registered if not BUILT_IN_OPS.find(name)] == []


def test_two_ops_may_not_share_a_name():
    with pytest.raises(flatlite.ArgumentError, match="two ops"):
        named_ops([Registration("Op", print), Registration("Op", print)])
    assert names_in_several_modules(index.BUILT_IN_OPS) == []


def test_a_newer_version_is_missing():
    with pytest.raises(flatlite.OpError, match="NEG version 99"):
        load(one_op("NEG", [1], op_version=99))


def test_prepare_gets_only_what_it_names():
    def prepare(x, *, alpha, out):
        return x, alpha, out

    assert Registration("Op", prepare).prepare([1], {"alpha": 2, "beta": 3}, out=4, context=5) == (1, 2, 4)


def test_an_unlisted_type_is_refused():
    with pytest.raises(flatlite.OpError, match="int8 is not supported, only float32, string"):
        Registration("Op", lambda x: x, types="float32 string").prepare([Spec([1], np.int8)], {})


def test_each_foreign_op_stands_in_one_module_and_is_found_by_its_name():
    assert names_in_several_modules(index.FOREIGN_OPS) == []
    assert {op.name for op in FOREIGN_OPS} == FOREIGN_OPS._items.keys()

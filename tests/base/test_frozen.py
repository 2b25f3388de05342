import inspect
import pickle
from dataclasses import FrozenInstanceError, field, replace

import pytest

from flatlite.base.frozen import Frozen
from flatlite.schema import Operator


class Point(Frozen):
    x: int
    y: int = 2
    notes: list[str] = field(default_factory=list, repr=False)


def test_it_behaves_as_a_frozen_dataclass():
    point = Point(1)
    assert repr(point) == repr(Point(y=2, x=1)) == repr(Point(1, 2, [])) == "Point(x=1, y=2)"
    assert point != Point(1)
    assert point.notes is not Point(1).notes
    assert vars(replace(point, y=3)) == {"x": 1, "y": 3, "notes": []}
    assert pickle.loads(pickle.dumps(Operator("ADD", (0, 1), (2,)))).inputs == (0, 1)
    with pytest.raises(FrozenInstanceError):
        point.x = 5
    with pytest.raises(FrozenInstanceError):
        del point.x


@pytest.mark.parametrize(("values", "named"), [((), {}), ((1,), {"x": 1}), ((1,), {"z": 1}), ((1, 2, [], 4), {})])
def test_wrong_arguments_are_refused(values, named):
    with pytest.raises(TypeError, match="Point"):
        Point(*values, **named)


def test_its_signature_shows_its_fields():
    class Pair(Frozen):
        left: int
        right: int = 2

    assert str(inspect.signature(Pair)) == "(left: int, right: int = 2)"

"""Random kernels in the users' language, as source text, and NumPy's way of running the same text.

A kernel reads INPUTS and changes OUTPUTS, which start as zeros. Every subscript is in range by construction, and every
operation is exact, so native code must give NumPy's bytes.
"""

import re
from contextlib import contextmanager
from itertools import count
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

TYPES = "float32", "float32", "int32", "int32", "int64", "int8", "uint8", "uint32", "bool"
INPUTS = {f"x_{dtype}": dtype for dtype in TYPES}
OUTPUTS = {f"out_{dtype}": dtype for dtype in ("float32", "int32", "int8", "bool")}
MAX_NESTING = 3
MARGIN = 2  # an input has so many more columns than an output, so that lanes may be shifted


class Name(NamedTuple):
    """Something that an expression may read."""

    text: str
    dtype: str
    is_vector: bool = False
    may_change: bool = False


class KernelWriter:
    """Writes one kernel over tensors of [rows, columns]."""

    def __init__(self, rng, rows, columns):
        self.rng, self.rows, self.columns = rng, rows, columns
        self._lines, self._depth, self._numbers = [], 0, count()
        self._names = []
        self._lanes = None  # the name of the loop over lanes that is open, if any
        self._own = {}  # in a parallel loop, the subscript that each axis of an output must have
        self._may_store = True

    def source(self):
        style = self._choice("plain", "rows", "rows", "grid", "lanes")
        if style == "plain":
            self._block()
            return "\n".join(self._lines)
        self._may_store = False
        self._block(self._choice(0, 1, 2))
        self._may_store = True
        self._names = [name._replace(may_change=False) for name in self._names]
        header, self._own = {
            "rows": (f"for (row,) in k.parallel_grid([{self.rows}]):", {0: "row"}),
            "grid": (f"for row, column in k.parallel_grid([{self.rows}, {self.columns}]):", {0: "row", 1: "column"}),
            "lanes": (f"for own in k.parallel_lanes({self.columns}):", {1: "own"}),
        }[style]
        self._lanes = "own" if style == "lanes" else None
        with self._nested(header, *(Name(index, "int64", index == "own") for index in self._own.values())):
            self._block()
        return "\n".join(self._lines)

    def _choice(self, *options):
        return options[self.rng.integers(len(options))]

    def _line(self, text):
        self._lines.append("    " * self._depth + text)

    @contextmanager
    def _nested(self, header, *names):
        self._line(header)
        outer = list(self._names)
        self._names += names
        self._depth += 1
        yield
        self._line("pass")
        self._depth -= 1
        self._names = outer

    # Statements.

    def _block(self, length=None):
        simple = [self._store, self._store, self._variable, self._change, self._change, self._value, self._require]
        nesting = [self._loop, self._when, self._grid, self._lanes_loop, self._lanes_loop]
        for _ in range(self._choice(2, 3, 4) if length is None else length):
            self._choice(*simple, *(nesting if self._depth < MAX_NESTING else ()))()
        if length is None:
            self._store()

    def _store(self):
        if not self._may_store:
            return
        tensor = self._choice(*OUTPUTS)
        column = self._own.get(1) or self._choice(self._lanes, self._lanes, None) or self._index(self.columns)
        place = f"{tensor}[{self._own.get(0) or self._index(self.rows)}, {column}]"
        dtype = OUTPUTS[tensor]
        self._line(f"{place} = {place} {'^' if dtype == 'bool' else '+'} {self._of(dtype, column == self._lanes)}")

    def _variable(self):
        name, dtype = f"v{next(self._numbers)}", self._choice(*TYPES)
        is_vector = self._lanes is not None
        if dtype in ("float32", "int32") and self._choice(False, True):
            first = "1.5" if dtype == "float32" else "3"
        else:
            is_vector = is_vector and self._choice(False, True)
            first = self._vector(dtype) if is_vector else self._of(dtype, False)
        self._line(f"{name} = k.variable({first})")
        self._names.append(Name(f"{name}.value", dtype, is_vector, may_change=True))

    def _change(self):
        if variables := [name for name in self._names if name.may_change]:
            text, dtype, is_vector, _ = self._choice(*variables)
            self._line(f"{text} = {text} {'^' if dtype == 'bool' else '+'} {self._of(dtype, is_vector)}")

    def _value(self):
        name, dtype, is_vector = f"t{next(self._numbers)}", self._choice(*TYPES), self._lanes is not None
        self._line(f"{name} = {self._of(dtype, is_vector)}")
        self._names.append(Name(name, dtype, is_vector))

    def _require(self):
        seldom = self._choice(2, 40, 1000, 1000)
        self._line(f"k.require({self._of('int32', False)} % {seldom} != {seldom - 1}, {self._of('int32', False)})")

    def _loop(self):
        index = f"i{next(self._numbers)}"
        bounds = self._choice("0", "1", "3", "2, 4", self._index(4), f"{self._index(3)}, {self._index(5)}")
        with self._nested(f"with k.loop({bounds}) as {index}:", Name(index, "int64")):
            self._block()

    def _grid(self):
        first, second = f"i{next(self._numbers)}", f"i{next(self._numbers)}"
        header = f"for {first}, {second} in k.grid([{self._choice(1, 2)}, {self._choice(1, 2, 3)}]):"
        with self._nested(header, Name(first, "int64"), Name(second, "int64")):
            self._block()

    def _when(self):
        with self._nested(f"with k.when({self._of('bool', False)}):"):
            self._block()

    def _lanes_loop(self):
        if self._lanes:
            return self._loop()
        self._lanes = f"c{next(self._numbers)}"
        extent = self._choice(self.columns, self.columns - 1, self.columns // 2)
        with self._nested(f"for {self._lanes} in k.lanes({extent}):", Name(self._lanes, "int64", True)):
            self._block()
        self._lanes = None

    # Expressions.

    def _index(self, extent):
        """A scalar in range(extent)."""
        known = [name.text for name in self._names if name.dtype in ("int64", "int32") and not name.is_vector]
        loaded = f"x_int32[{self.rng.integers(self.rows)}, {self.rng.integers(self.columns)}]"
        return self._choice(str(self.rng.integers(extent)), *(f"{x} % {extent}" for x in (loaded, *known)))

    def _vector(self, dtype):
        return f"x_{dtype}[{self._index(self.rows)}, {self._lanes} + {self._choice(0, 1, self._index(MARGIN + 1))}]"

    def _leaf(self, dtype, may_be_vector):
        names = [name.text for name in self._names if name.dtype == dtype and (may_be_vector or not name.is_vector)]
        if names and self._choice(False, True, True):
            return self._choice(*names)
        if may_be_vector and self._choice(False, True, True):
            return self._vector(dtype)
        return f"x_{dtype}[{self._index(self.rows)}, {self._index(self.columns)}]"

    def _of(self, dtype, may_be_vector, depth=2):
        """An expression of this type."""
        if depth == 0 or self.rng.random() < 0.2:
            return self._leaf(dtype, may_be_vector)

        def operand(of=dtype):
            return self._of(of, may_be_vector, depth - 1)

        def operand_or_number(of=dtype):
            if of == "bool" or self._choice(True, True, False):
                return operand(of)
            return self._choice("0.5", "-2.0", "3") if of == "float32" else self._choice("0", "1", "3", "9", "100")

        match self._choice("binary", "binary", "binary", "unary", "select", "extreme", "convert", "reduce"):
            case "binary" if dtype == "bool" and self._choice(False, True):
                other = self._choice(*TYPES)
                return f"({operand(other)} {self._choice('<', '<=', '>', '>=', '==', '!=')} {operand_or_number(other)})"
            case "binary":
                operators = {"bool": "& | ^ + *", "float32": "+ - * % //"}.get(dtype, "+ - * % // & | ^ << >>")
                first, second = self._choice((operand, operand_or_number), (operand_or_number, operand))
                return f"({first()} {self._choice(*operators.split())} {second()})"
            case "unary":
                functions = {"bool": "~", "float32": "- abs k.floor k.ceil"}.get(dtype, "- ~ abs")
                return f"({self._choice(*functions.split())}({operand()}))"
            case "select":
                return f"k.select({operand('bool')}, {operand()}, {operand_or_number()})"
            case "extreme":
                return f"k.{self._choice('maximum', 'minimum')}({operand()}, {operand_or_number()})"
            case "convert":  # a float outside an integer type's range has no defined value in it
                sources = [each for each in TYPES if each != "float32" or dtype == "bool"]
                return f"{operand(self._choice(*sources))}.astype('{dtype}')"
        how = self._choice("max", "min", *(() if dtype == "bool" else ("sum",)))
        if self._lanes and self._choice(False, True, True):
            is_exact = how != "sum" or dtype != "float32"  # only the inputs' floats add up alike in any order
            other = self._of(dtype, True, depth - 1) if is_exact else self._vector(dtype)
            return f"k.{how}(k.select({self._vector('bool')}, {self._vector(dtype)}, {other}))"
        return f"k.{how}(x_{dtype}, {self._choice('()', f'({self._index(self.rows)},)')})"


def random_inputs(rng, rows, columns):
    def values(dtype):
        numbers = rng.integers(-200, 200, (rows, columns + MARGIN))
        return (
            np.float32(numbers / 4) if dtype == "float32" else numbers > 0 if dtype == "bool" else numbers.astype(dtype)
        )

    return {name: values(dtype) for name, dtype in INPUTS.items()}


class Refused(Exception):
    """A `k.require` failed. Its argument is the culprit."""


class _Variable:
    def __init__(self, value):
        self.value = value if isinstance(value, np.ndarray) else np.array([value], type(value).__name__ + "32")


def _loop(*bounds):
    return (np.array([turn]) for turn in range(*(int(np.ravel(bound)[0]) for bound in bounds)))


def _grid(shape):
    return (tuple(np.array([index]) for index in position) for position in np.ndindex(*shape))


def _require(condition, culprit):
    if not condition.item():
        raise Refused(culprit.item())


class _Tensor:
    """Every value is an array, with one element for a scalar, as NumPy 1 and 2 give those the same types."""

    def __init__(self, array):
        self.array = array

    def __getitem__(self, subscript):
        return np.atleast_1d(self.array[subscript]).copy()

    def __setitem__(self, subscript, value):
        assert value.dtype == self.array.dtype
        self.array[tuple(np.atleast_1d(part) for part in subscript)] = value


def _reducer(function):
    def reduced(x, position=()):
        terms = x.array[position] if isinstance(x, _Tensor) else x
        return np.array([function.reduce(terms, axis=None, dtype=terms.dtype)])

    return reduced


def run_on_numpy(source, inputs, shape, lanes):
    """The outputs of a kernel whose vectors have so many `lanes`. It raises `Refused` as the kernel would."""

    def vectors(extent):
        return (np.arange(start, min(start + lanes, extent)) for start in range(0, extent, lanes))

    k = SimpleNamespace(
        lanes=vectors, parallel_lanes=vectors, grid=_grid, parallel_grid=_grid, loop=_loop, require=_require,
        variable=_Variable, select=lambda condition, a, b: np.where(condition, a, np.asarray(b, a.dtype)),
        maximum=np.maximum, minimum=np.minimum, floor=np.floor, ceil=np.ceil,
        sum=_reducer(np.add), max=_reducer(np.maximum), min=_reducer(np.minimum),
    )  # fmt: skip
    source = re.sub(r"with (k\.loop\(.*\)) as (\w+):", r"for \2 in \1:", source)
    source = re.sub(r"with k\.when(\(.*\)):", r"if \1.item():", source)
    outputs = {name: np.zeros(shape, dtype) for name, dtype in OUTPUTS.items()}
    with np.errstate(all="ignore"):
        exec(source, {"k": k} | {name: _Tensor(array) for name, array in (inputs | outputs).items()})
    return outputs

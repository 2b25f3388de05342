"""Random users' kernels give what NumPy gives for the same text."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flatlite import ModelBuilder, OpError, Prepared, Spec, custom_op
from tests.support.compiled import HOST, around, assert_native, invoke, load, low_thresholds, program_of, seeded
from tests.support.random_kernels import INPUTS, OUTPUTS, KernelWriter, Refused, random_inputs, run_on_numpy


def interpreter_of(source, inputs, shape, target, threads):
    """The kernel's OUTPUTS are the op's state, since that starts as zeros."""
    specs = [Spec(shape, dtype) for dtype in OUTPUTS.values()]

    @custom_op("Random")
    class Random:
        run = None

        @classmethod
        def prepare(cls, *_):
            return Prepared(cls(), [Spec((1,))], state=specs)

        def kernel(self, k, *tensors, state):
            exec(source, {"k": k, **dict(zip([*INPUTS, *OUTPUTS], [*tensors[:-1], *state], strict=True))})

    builder = ModelBuilder()
    operands = [builder.input(name, x.shape, x.dtype) for name, x in inputs.items()]
    builder.output(builder.custom("Random", operands, builder.tensor((1,))))
    with low_thresholds():
        assert_native(interpreter := load(builder, target, threads, ops=[Random]))
    return interpreter


def check(rng, target):
    shape = int(rng.integers(1, 5)), around(rng, target.lanes)
    source = KernelWriter(rng, *shape).source()
    inputs = random_inputs(rng, *shape)
    print(source)  # pytest shows it for a failure
    interpreter = interpreter_of(source, inputs, shape, target, threads=int(rng.integers(1, 4)))
    try:
        wanted = run_on_numpy(source, inputs, shape, target.lanes)
    except Refused as refusal:
        wanted = refusal.args[0]
    if not isinstance(wanted, dict):
        with pytest.raises(OpError, match=f"refused the value {wanted}$"):
            invoke(interpreter, list(inputs.values()))
        return
    invoke(interpreter, list(inputs.values()))
    program = program_of(interpreter)
    for spec, (name, want) in zip(program.state, wanted.items(), strict=True):
        np.testing.assert_array_equal(program.arrays[spec], want, name)


@given(st.integers(0, 2**32))
def test_on_the_host(seed):
    check(seeded(seed), HOST)


def test_on_each_target(cases, target):
    for _ in range(2):
        check(cases.rng, target)

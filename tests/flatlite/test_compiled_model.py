"""The same programs, run on our `CompiledModel` and on LiteRT's."""

import subprocess
import sys
from dataclasses import replace
from importlib import import_module
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import flatlite
from flatlite import ModelBuilder
from flatlite.base.memo import owner
from flatlite.compiled_model import CompiledModel, CpuKernelMode, HardwareAccelerator, Options, TensorBuffer
from flatlite.interpreter.api import io_binding
from flatlite.interpreter.execute.binding import rebind

PACKAGES = "flatlite", "ai_edge_litert"
both = pytest.mark.parametrize("api", [import_module(f"{package}.compiled_model") for package in PACKAGES])
RAMP = np.arange(12, dtype=np.float32).reshape(4, 3)
wrap = TensorBuffer.create_from_host_memory


def two_functions(*, signed=True):
    builder = ModelBuilder()
    z, a = builder.input("z", [-1, 3]), builder.input("a", [3])
    builder.output(builder.op("ADD", [z, a], builder.tensor([-1, 3], name="sum")))
    if signed:
        builder.signature("second", outputs={"total": 2})
        other = builder.subgraph()
        other.output(other.op("NEG", [other.input("x", [2], np.int32)], other.tensor([2], np.int32, name="y")))
        other.signature("first")
    return builder.build()


def cache_model():
    """Sets a row, and gives the sum of all."""
    builder = ModelBuilder()
    cache, row, at = builder.input("cache", [4, 3]), builder.input("row", [1, 3]), builder.input("at", [2], np.int32)
    new = builder.op("DYNAMIC_UPDATE_SLICE", [cache, row, at])
    builder.output(new, builder.op("SUM", [new, np.int32([0])]))
    return builder.build()


def test_a_model_describes_itself_as_in_litert():
    def description(package, content):
        with import_module(f"{package}.compiled_model").CompiledModel.from_buffer(content) as model:
            facts = [list(model.get_signature_list().items()), model.get_num_signatures()]
            for key in model.get_signature_list():
                number = model.get_signature_index(key)
                buffers = model.create_input_buffers(number) + model.create_output_buffers(number)
                facts += [
                    model.get_signature_by_index(number),
                    model.get_input_tensor_details(key),
                    model.get_output_tensor_details(key),
                    model.get_input_buffer_requirements(0, number),
                    model.get_output_buffer_requirements(0, number),
                    [buffer.get_tensor_details() for buffer in buffers],
                ]
            return [*facts, model.get_signature_index("absent")]

    for content in two_functions(), two_functions(signed=False):
        assert description("flatlite", content) == description("ai_edge_litert", content)


@both
def test_a_program_that_resizes_and_runs_by_name_and_by_index(api, tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(two_functions())
    options = api.Options.create()
    options.cpu_options.num_threads = 2
    with api.Environment.create() as environment:
        model = api.CompiledModel.from_file(str(path), environment=environment, options=options)
        assert model.environment is environment
        for rows in 4, 2, 4:
            model.resize_input_tensor_by_name("second", "z", [rows, 3])
            inputs = {name: model.create_input_buffer_by_name("second", name) for name in "az"}
            total = model.create_output_buffer_by_name("second", "total")
            inputs["z"].write(RAMP[:rows])
            inputs["a"].write(RAMP[1])
            model.run_by_name("second", inputs, {"total": total})
            assert_array_equal(total.read(3 * rows, np.float32), (RAMP[:rows] + RAMP[1]).ravel())
        (y,) = model.create_output_buffers(1)
        model.run_by_index(1, [api.TensorBuffer.create_from_host_memory(np.int32([5, -6]))], [y])
        assert y.read(2, np.int32).tolist() == [-5, 6]


@both
@pytest.mark.parametrize(
    ("error", "misuse"),
    [
        (RuntimeError, lambda api, model: api.CompiledModel.from_file("absent.tflite")),
        (ValueError, lambda api, model: api.CompiledModel.from_buffer(two_functions(), 1, options=api.Options())),
        (RuntimeError, lambda api, model: model.create_input_buffer_by_name("first", "absent")),
        (RuntimeError, lambda api, model: model.create_input_buffers(7)),
        (RuntimeError, lambda api, model: model.run_by_index(1, [], model.create_output_buffers(1))),
        (RuntimeError, lambda api, model: model.run_by_name("first", {}, {})),
        (RuntimeError, lambda api, model: model.resize_input_tensor(0, [5], 1)),
        (ValueError, lambda api, model: model.resize_input_tensor_by_name("first", "absent", [5])),
        (RuntimeError, lambda api, model: model.create_input_buffers(1)[0].write(np.int32([1, 2, 3]))),
        (RuntimeError, lambda api, model: model.create_input_buffers(1)[0].read(3, np.int32)),
        (ValueError, lambda api, model: model.create_input_buffers(1)[0].write([1, 2])),
        (ValueError, lambda api, model: api.TensorBuffer.create_from_host_memory(RAMP.T)),
    ],
)
def test_misuse_raises_what_litert_raises(api, error, misuse):
    with pytest.raises(error):
        misuse(api, api.CompiledModel.from_buffer(two_functions()))


def test_what_litert_would_misread_is_refused():
    model = CompiledModel.from_buffer(two_functions())
    (x,), (y,) = model.create_input_buffers(1), model.create_output_buffers(1)
    frozen = np.frombuffer(bytes(8), np.int32)
    for problem, misuse in {
        "holds int32, not float32": lambda: x.write(np.float32([1, 2])),
        "holds int32, not float64": lambda: x.read(1, np.float64),
        r"'x' is int32\[2\], but its buffer holds 12 float32": lambda: model.run_by_index(1, [wrap(RAMP)], [y]),
        "'y' is int32.*holds 1 int32": lambda: model.run_by_index(1, [x], [wrap(np.int32([0]))]),
        "output 'y' is read-only": lambda: model.run_by_index(1, [x], [wrap(frozen)]),
        "TensorBuffer is needed, not ndarray": lambda: model.run_by_index(1, [frozen], [y]),
        "destroyed": lambda: x.destroy() or model.run_by_index(1, [x], [y]),
        "closed": lambda: model.close() or model.run_by_index(1, [y], [y]),
    }.items():
        with pytest.raises(flatlite.FlatliteError, match=problem):
            misuse()


def test_an_accelerator_needs_the_cpu_beside_it():
    with pytest.raises(flatlite.DelegateError, match=r"GPU was asked for: add \| HardwareAccelerator.CPU"):
        CompiledModel.from_buffer(cache_model(), HardwareAccelerator.GPU)
    assert CompiledModel.from_buffer(cache_model(), HardwareAccelerator.NPU | HardwareAccelerator.CPU)


def load(content, mode):
    options = Options()
    options.cpu_options.kernel_mode = mode
    return CompiledModel.from_buffer(content, options=options)


def test_a_shared_cache_is_updated_where_it_lies(monkeypatch):
    moves = []
    monkeypatch.setattr(io_binding, "rebind", lambda *given: moves.append(given[2]) or rebind(*given))
    model, cache, total = load(cache_model(), None), RAMP.copy(), np.zeros(3, np.float32)
    inputs, expected = [wrap(cache), *model.create_input_buffers(0)[1:]], RAMP.copy()
    outputs = [inputs[0], wrap(total)]
    for at in 2, 0:
        inputs[1].write(-RAMP[at]), inputs[2].write(np.int32([at, 0]))
        model.run_by_index(0, inputs, outputs)
        expected[at] *= -1
        assert_array_equal(cache, expected)
        assert_array_equal(total, expected.sum(0))
    assert model.is_fully_accelerated()
    (places,) = moves
    assert len(places) == 5
    assert sum(np.shares_memory(array, cache) for array in places.values()) == 2


def test_the_arena_keeps_no_room_for_lent_tensors(monkeypatch):
    twins = []
    monkeypatch.setattr(io_binding, "rebind", lambda *given: twins.append(rebind(*given)) or twins[-1])
    builder = ModelBuilder()
    total = builder.op("SUM", [builder.input("x", [1000, 3]), np.int32([0])])
    builder.output(builder.op("TILE", [builder.op("SOFTMAX", [total], beta=1.0), np.int32([1000])]))
    model = CompiledModel.from_buffer(builder.build())
    model.run_by_index(0, model.create_input_buffers(0), model.create_output_buffers(0))
    (twin,) = twins
    places = [twin.arrays[spec] for spec in twin.planned if spec not in twin.inputs + twin.outputs]
    assert max(array.ctypes.data + array.nbytes - owner(array).ctypes.data for array in places) < 1000


@pytest.mark.parametrize("mode", [None, CpuKernelMode.REFERENCE])
def test_buffers_may_overlap_in_any_way(mode):
    builder = ModelBuilder()
    x, y = builder.input("x", [40]), builder.input("y", [40])
    patched = builder.op("DYNAMIC_UPDATE_SLICE", [x, np.float32([-1, -2]), np.int32([3])])
    builder.output(patched, builder.op("REVERSE_V2", [builder.op("SUB", [x, y]), np.int32([0])]), y)
    for content, count in (builder.build(), 3), (cut(builder), 1):
        model, interpreter = load(content, mode), flatlite.Interpreter(model_content=content)
        assert model.is_fully_accelerated() == (mode is None)
        for starts in product([0, 5, 50, 100], repeat=count):
            memory = np.arange(140, dtype=np.float32) ** 2
            expected, inputs = memory.copy(), [memory[:40], memory[50:90]]
            for start, result in zip(starts, interpreter.run(*inputs).values(), strict=True):
                expected[start : start + 40] = result
            model.run_by_index(0, list(map(wrap, inputs)), [wrap(memory[start:][:40]) for start in starts])
            assert_array_equal(memory, expected)


def cut(builder):
    """With its first op and output alone."""
    model = builder.model()
    (graph,) = model.subgraphs
    graph = replace(graph, operators=graph.operators[:1], outputs=graph.outputs[:1])
    return flatlite.schema.write_model(replace(model, subgraphs=(graph,)))


def test_state_lasts_while_the_buffers_change():
    @flatlite.custom_op("Total")
    class Total:
        @classmethod
        def prepare(cls, x):
            return flatlite.Prepared(cls(), [x], state=[x])

        def run(self, x, *, state):
            state[0][...] += x
            return state[0]

    builder = ModelBuilder()
    builder.output(builder.custom("Total", [builder.input("x", [1])]))
    model, totals = CompiledModel.from_buffer(builder.build(), ops=[Total]), np.zeros((9, 1), np.float32)
    for number, total in enumerate(totals):
        model.run_by_index(0, [wrap(np.float32([number]))], [wrap(total)])
    assert totals.ravel().tolist() == np.cumsum(range(9)).tolist()


def test_an_output_whose_size_depends_on_the_data_fills_the_start_of_its_buffer():
    builder = ModelBuilder()
    builder.output(builder.op("WHERE", [builder.input("x", [4], bool)], builder.tensor([-1, 1], np.int64)))
    model, found = CompiledModel.from_buffer(builder.build()), np.full(3, -1)
    model.run_by_index(0, [wrap(np.array([0, 1, 0, 1], bool))], [wrap(found)])
    assert found.tolist() == [1, 3, -1]
    assert [each["shape"] for each in model.get_output_tensor_details("<placeholder signature>").values()] == [[2, 1]]
    with pytest.raises(RuntimeError, match="holds 3 int64"):
        model.run_by_index(0, [wrap(np.ones(4, bool))], [wrap(found)])


def test_unaligned_memory_works():
    x, y = (np.frombuffer(bytearray(9), np.int32, offset=1) for _ in "xy")
    x[:] = 3, 4
    CompiledModel.from_buffer(two_functions()).run_by_index(1, [wrap(x)], [wrap(y)])
    assert y.tolist() == [-3, -4]


def test_the_aliases_give_these_modules():
    program = """
import flatlite
flatlite.install_aliases()
from ai_edge_litert import compiled_model, environment, hardware_accelerator, options, tensor_buffer
from ai_edge_litert.cpu_kernel_mode import CpuKernelMode
for kind in (compiled_model.CompiledModel, environment.Environment, hardware_accelerator.HardwareAccelerator,
             options.Options, tensor_buffer.TensorBuffer, CpuKernelMode):
    print(kind.__module__.partition(".")[0])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["flatlite"] * 6


def test_an_interpreter_shows_every_signature():
    interpreter = flatlite.Interpreter(model_content=two_functions())
    assert interpreter.backends("first") == ["native"]
    assert interpreter.refusals("first") == [{}]
    assert [[t.names for t in interpreter.profile(1, key)] for key in ("first", "second")] == [[("NEG",)], [("ADD",)]]
    with pytest.raises(flatlite.ArgumentError, match="no signature 'third'"):
        interpreter.backends("third")

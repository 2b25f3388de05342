"""All that users may rely on, spelled out. Names and optional parameters may be added, but none changed or removed."""

import dis
import inspect
import pkgutil
import re
from importlib import import_module
from typing import get_args, get_type_hints

import pytest
import typer

import flatlite
from flatlite.tools.cli import make_app
from tests.support.guides import DOCS

MODULES = {
    "flatlite": """Interpreter OpResolverType Limits install_aliases custom_op Prepared Results Spec require
        ModelBuilder FlatliteError ModelError ArgumentError ArgumentTypeError StateError OpError DelegateError
        LimitError Predictor Prediction""",
    "flatlite.interpreter": """Interpreter OpResolverType SignatureRunner InterpreterWithCustomOps
        Delegate load_delegate""",
    "flatlite.compiled_model": """CompiledModel CpuKernelMode CpuOptions Environment EnvironmentOptions GpuOptions
        HardwareAccelerator IntelOpenVinoOptions Options QualcommOptions TensorBuffer""",
    "flatlite.tensor_buffer": "TensorBuffer",
    "flatlite.options": """Options CpuOptions CpuKernelMode HardwareAccelerator GpuOptions QualcommOptions
        IntelOpenVinoOptions""",
    "flatlite.hardware_accelerator": "HardwareAccelerator",
    "flatlite.environment": "Environment EnvironmentOptions",
    "flatlite.interpreter.delegates": "find_delegate Delegate Partition Executable Node Bridges",
    "flatlite.interpreter.delegates.onnxruntime": "OnnxRuntime OnnxGraph",
    "flatlite.generation": "TextGenerator Reply ReplyStream Piece",
    "flatlite.testing": "run_op compare_backends Operand",
    "flatlite.schema": """read_model write_model read_metadata ModelBuilder
        Model Subgraph Operator Tensor Quantization Signature""",
    "flatlite.ops.simd": "add_to batch_add_to col_max decay_l1",
}

CALLS = {
    "flatlite": [
        """Interpreter(model_path=None, model_content=None, experimental_delegates=None, num_threads=None,
            experimental_op_resolver_type=AUTO, experimental_preserve_all_tensors=False,
            experimental_disable_delegate_clustering=False, experimental_default_delegate_latest_features=False,
            experimental_compress_quantization_zero_points=False, experimental_disable_delegate_node_fusion=False,
            experimental_force_delegate_node_profiling=False, *, ops=(), limits=Limits(), numerics='litert',
            precision='float32')""",
        """Limits(*, arena_bytes=8589934592, tensor_bytes=4294967296, expanded_bytes=8589934592,
            metadata_bytes=268435456, rank=16, ops=200000, op_work=4398046511104, subgraph_depth=32,
            invoke_seconds=None, checkpoint_bytes=8589934592)""",
        """Predictor(model, *, labels=None, top=None, threshold=None, kind=None, pixels=None, mean=None, std=None,
            fit=None, rate=None, signature=None, precision=None)""",
        "install_aliases()",
        "custom_op(name, *, dynamic=False)",
        "require(condition, problem)",
        "Prepared(op, outputs, scratch=(), state=(), dynamic=False, work=0)",
        "Spec(shape, dtype=float32, quantization=None, value=None, stored_type='', is_variable=False)",
        "ModelBuilder(name='main')",
    ],
    "flatlite.interpreter": [
        "SignatureRunner(interpreter=None, signature_key=None)",
        "InterpreterWithCustomOps(custom_op_registerers=None, **kwargs)",
        "Delegate(library, options=None)",
        "load_delegate(library, options=None)",
    ],
    "flatlite.interpreter.delegates": [
        "find_delegate(request)",
        "Executable(bind, moments=(), updates=())",
        "Bridges()",
    ],
    "flatlite.interpreter.delegates.onnxruntime": ["OnnxRuntime(provider='cpu', *, options=None, threads=1)"],
    "flatlite.generation": [
        "TextGenerator(model_path, tokenizer=None, *, num_threads=None, limits=Limits(), precision='float32')"
    ],
    "flatlite.testing": [
        "run_op(op, /, *arrays, outputs=None, **options)",
        "compare_backends(subject, /, *arrays, outputs=None, ops=(), delegates=(), tolerance=0.0001, **options)",
        "Operand(value, scale=None, zero_point=0, axis=0, constant=False)",
    ],
    "flatlite.schema": [
        "read_model(source, limits=Limits())",
        "write_model(model, *, buffers_after=False, limits=Limits())",
        "read_metadata(model, limits=Limits())",
    ],
    "flatlite.ops.simd": ["add_to(a, b)", "batch_add_to(a, rows)", "col_max(data)", "decay_l1(src, lambda_, lr=None)"],
}

# Each class's methods and attributes. The last few classes have no public name, but users are handed their objects.
MEMBERS = {
    "flatlite:Interpreter": """
        run(*arrays, **by_name) get_signature_runner(signature_key=None) allocate_tensors()
        resize_tensor_input(input_index, tensor_size, strict=False) set_tensor(tensor_index, value) invoke()
        get_tensor(tensor_index, subgraph_index=0) tensor(tensor_index) reset_all_variables()
        get_input_details() get_output_details() get_tensor_details(subgraph_index=0) get_signature_list()
        num_subgraphs() backends(signature_key=None) refusals(signature_key=None) profile(runs=20, signature_key=None)
        get_variables() set_variables(values) save(path) precision()
        experimental_compress_quantization_zero_points""",
    "flatlite:OpResolverType": "AUTO BUILTIN BUILTIN_REF BUILTIN_WITHOUT_DEFAULT_DELEGATES",
    "flatlite:Limits": """
        arena_bytes tensor_bytes expanded_bytes metadata_bytes rank ops op_work subgraph_depth invoke_seconds
        checkpoint_bytes""",
    "flatlite:Spec": """
        shape dtype quantization value stored_type is_variable ndim size nbytes is_float scale zero_point
        constant() shaped(shape, value=None)""",
    "flatlite:ModelBuilder": """
        tensor(shape=(), dtype=float32, *, name=None, scale=None, zero_point=0, axis=0, block_size=0)
        input(name, shape=(), dtype=float32, **quantization) variable(shape=(), dtype=float32, **details)
        constant(value, *, type=None, **details)
        op(op, /, inputs, outputs=None, *, op_version=None, intermediates=(), **options)
        custom(op, /, inputs, outputs=None, *, options=None, op_version=1, **keywords)
        output(*tensors) metadata(name, data) signature(key='serving_default', *, inputs=None, outputs=None)
        subgraph(name='') index build() model() save(path)""",
    "flatlite.interpreter:SignatureRunner": "get_input_details() get_output_details()",
    "flatlite.interpreter.delegates:Delegate": "name fingerprint declines(node) compile(partition)",
    "flatlite.interpreter.delegates:Partition": "nodes inputs outputs check_time",
    "flatlite.interpreter.delegates:Node": "position name options inputs outputs op scratch state is_stock",
    "flatlite.interpreter.delegates:Bridges": "register(*names)",
    "flatlite.interpreter.delegates.onnxruntime:OnnxRuntime": """
        name bridges provider options threads declines(node) compile(partition)""",
    "flatlite.interpreter.delegates.onnxruntime:OnnxGraph": "add(op_type, /, *inputs, **attributes) check(value, test)",
    "flatlite.generation:TextGenerator": """cache_length
        generate(prompt, *, max_tokens=None, temperature=None, top_k=None, top_p=None, seed=None, raw=False,
            on_text=None, variables=None, stop=None, repetition_penalty=None, on_thinking=None)
        stream(prompt, *, max_tokens=None, temperature=None, top_k=None, top_p=None, seed=None, raw=False,
            variables=None, stop=None, repetition_penalty=None)""",
    "flatlite.generation:ReplyStream": "reply close()",
    "flatlite.generation:Piece": "text is_thinking",
    "flatlite.generation:Reply": """
        text tokens stop_reason prompt_tokens cached_tokens first_token_seconds tokens_per_second thinking""",
    "flatlite.schema:Model": "subgraphs signatures description metadata",
    "flatlite.schema:Subgraph": "name tensors operators inputs outputs",
    "flatlite.schema:Operator": "name inputs outputs options is_custom version intermediates custom_options",
    "flatlite.schema:Tensor": "name shape type quantization shape_signature is_variable data dtype array()",
    "flatlite.schema:Quantization": "scales zero_points axis block_size",
    "flatlite.schema:Signature": "key subgraph inputs outputs",
    "metadata": "name description version author license files inputs outputs",
    "a tensor's metadata": """
        name description mean std sample_rate channels labels labels_name_values""",
    "a timing": """
        positions names backend seconds multiply_adds bytes_moved share_of_peak""",
    "a kernel's tensor": "shape size dtype flat",
    "a kernel's k": """
        lanes(extent) grid(shape) loop(start, stop=None) when(condition) require(condition, culprit=None)
        variable(value) constant(number, dtype) select(condition, if_true, if_false) maximum(a, b) minimum(a, b)
        parallel_lanes(extent) parallel_grid(shape) sin(x) cos(x) floor(x) ceil(x) min(x, position=())
        sqrt(x) exp(x) log(x) tanh(x) sum(x, position=()) max(x, position=())""",
    "a kernel's variable": "value",
}

# What other modules of flatlite use of those classes. These may change.
INTERNAL = {
    "flatlite:Limits": "check",
    "flatlite.interpreter.delegates:Node": "dynamic prepare_later work is_folded constants_depend_on_shape",
    "flatlite.interpreter.delegates.onnxruntime:OnnxGraph": "checks name define serialize",
    "metadata": "custom export",
    "a tensor's metadata": "calibration tokenizer",
    "flatlite.schema:Model": "tail stored op_names",
    "flatlite.schema:Subgraph": "stored",
    "flatlite.schema:Operator": "stored",
    "flatlite.schema:Tensor": "sparsity unreadable stored is_free",
    "flatlite.schema:Quantization": "stored_scales",
    "flatlite.schema:Signature": "stored",
}

KERNEL_OPERATORS = """add radd sub rsub mul rmul truediv rtruediv and or xor lshift rshift neg invert abs
    pow rpow mod rmod floordiv rfloordiv rand ror rxor rlshift rrshift
    lt le gt ge eq ne"""

ERRORS = {
    "ModelError": [ValueError],
    "ArgumentError": [ValueError],
    "ArgumentTypeError": [TypeError],
    "StateError": [RuntimeError],
    "OpError": [RuntimeError],
    "DelegateError": [ValueError, RuntimeError],
    "LimitError": [ValueError, RuntimeError],
}

MANUAL = "cli.md", "run.md", "inputs.md", "sound-and-streams.md", "compare.md", "eval.md"
# = takes a value, and * may be repeated
SHARED_OPTIONS = "--json --signature= --ops=* --delegate=* --threads= --precision="
COMMANDS = {
    "run": """model inputs* --output= -o= --top= --labels= --each --ray= --raw --mean= --std= --rate= --timeout=
        --stream --carry=* --timeline --threshold= --draw= --mask= --answers --kind=
        --front-end= --hop= --numerics= --pixels= --fit=""",
    "inspect": "model --html= --dump= --numerics=",
    "bench": "model inputs* --profile --vs=* --seconds= --timeout= --numerics= --pixels= --fit=",
    "compare": "model inputs* --vs= --tolerance= --mean= --std= --rate= --timeout= --numerics= --pixels= --fit=",
    "eval": """model data truth --vs= --labels= --column= --scores= --threshold= --confusion= --output= -o= --top=
        --ray= --mean= --std= --rate= --timeout= --numerics= --pixels= --fit=""",
}
COMPILE = """model -o= --out= --name= --for= --target=* --shape=* --signature=* --ops=* --threads= --numerics=
    --precision="""
GENERATE = """model prompt --tokenizer= --system= --raw --max-tokens= --temperature= --top-k= --top-p= --seed=
    --json --threads= --set=* --stop=* --repetition-penalty= --precision="""


def spelled(name, function):
    """Without annotations or `self`, and with each default as the tables write it."""
    parameters = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    text = str(inspect.Signature([p for p in parameters if p.name != "self"]))
    for long, short in (flatlite.Limits(), "Limits()"), (flatlite.OpResolverType.AUTO, "AUTO"):
        text = text.replace(repr(long), short)
    return name + text.replace("<class 'numpy.float32'>", "float32")


def members(cls):
    names = {*vars(cls), *inspect.get_annotations(cls)}
    if inspect.isfunction(init := vars(cls).get("__init__")):
        names.update(step.argval for step in dis.get_instructions(init) if step.opname == "STORE_ATTR")
    values = {name: vars(cls).get(name) for name in names if not name.startswith("_")}
    return {spelled(name, value) if inspect.isfunction(value) else name for name, value in values.items()}


@pytest.fixture(scope="module")
def handed():
    """The classes that have no public name, found as users meet them."""
    found = {}

    @flatlite.custom_op("Spy")
    class Spy:
        @classmethod
        def prepare(cls, x):
            return flatlite.Prepared(cls(), [x])

        def run(self, x):
            return x

        def kernel(self, k, x, out):
            out[0] = x[0]
            seen = {"k": k, "tensor": x, "value": x[0], "variable": k.variable(x[0])}
            found.update({f"a kernel's {name}": type(thing) for name, thing in seen.items()})

    builder = flatlite.ModelBuilder()
    builder.output(builder.custom("Spy", [builder.input("x", [1])]))
    (timing,) = flatlite.Interpreter(model_content=builder.build(), ops=[Spy]).profile(1)
    metadata = get_type_hints(flatlite.schema.read_metadata)["return"]
    tensor_metadata = get_args(get_type_hints(metadata)["inputs"])[0]
    return found | {"a timing": type(timing), "metadata": metadata, "a tensor's metadata": tensor_metadata}


def code_in(*pages):
    """The words that the pages set as code, outside their examples."""
    text = re.sub(r"(?s)```.*?```", "", "".join((DOCS / page).read_text("utf-8") for page in pages))
    return set(re.findall(r"[\w-]+", " ".join(re.findall(r"`([^`]+)`", text))))


@pytest.mark.parametrize("name", MODULES)
def test_a_module_offers_these_names_and_the_reference_lists_them(name):
    module, expected = import_module(name), sorted(MODULES[name].split())
    assert sorted(module.__all__) == expected
    assert all(hasattr(module, public) for public in expected)
    row = re.search(rf"(?m)^\| `{name}` \|(.*)", (DOCS / "python-api.md").read_text("utf-8"))
    assert sorted(re.findall(r"`(\w+)`", row[1])) == expected


def test_no_other_module_offers_names():
    root = DOCS.parent
    folders = "src", "schema", "ops", "interpreter", "tools"
    files = [path for folder in folders for path in (root / folder).rglob("*.py")]
    offering = [path.relative_to(root) for path in files if re.search(r"(?m)^__all__", path.read_text("utf-8"))]
    names = [
        [part for part in path.with_suffix("").parts if part not in ("src", "flatlite", "__init__")]
        for path in offering
    ]
    assert {".".join(["flatlite", *parts]) for parts in names} == MODULES.keys()


@pytest.mark.parametrize("module", CALLS)
def test_functions_and_constructors_keep_their_parameters(module):
    for expected in CALLS[module]:
        name = expected.partition("(")[0]
        assert spelled(name, getattr(import_module(module), name)) == " ".join(expected.split())


@pytest.mark.parametrize("name", MEMBERS)
def test_a_class_has_these_members_and_they_are_documented(name, handed):
    expected = set(re.findall(r"\w+(?:\((?:\(\)|[^()])*\))?", " ".join(MEMBERS[name].split())))
    found, internal = members(handed.get(name) or pkgutil.resolve_name(name)), INTERNAL.get(name, "").split()
    assert {member for member in found if member.partition("(")[0] not in internal} == expected
    documented = code_in("python-api.md", "delegates.md", "custom-ops.md")
    assert {member.partition("(")[0] for member in expected} <= documented


@pytest.mark.parametrize("name", ["compiled_model:CompiledModel", "tensor_buffer:TensorBuffer", "options:Options"])
def test_a_class_of_litert_s_has_its_methods_and_their_parameters(name):
    ours, theirs = (pkgutil.resolve_name(f"{package}.{name}") for package in ("flatlite", "ai_edge_litert"))
    for method, function in inspect.getmembers(theirs, inspect.isroutine):
        if not method.startswith("_"):
            assert spelled(method, getattr(ours, method)).startswith(spelled(method, function)[:-1])
            assert method in code_in("python-api.md")


def test_a_kernel_s_values_keep_their_operators(handed):
    value = handed["a kernel's value"]
    assert {f"__{operator}__" for operator in KERNEL_OPERATORS.split()} <= vars(value).keys()
    assert spelled("astype", value.astype) == "astype(dtype)"


@pytest.mark.parametrize("name", ERRORS)
def test_an_error_is_also_the_one_that_litert_raises(name):
    assert getattr(flatlite, name).__bases__ == (flatlite.FlatliteError, *ERRORS[name])


def test_the_commands_keep_their_options_and_the_manual_lists_them():
    def spellings(parameter):
        takes_value = parameter.param_type_name == "option" and not parameter.is_flag
        return [name + "=" * takes_value + "*" * (parameter.multiple or parameter.nargs < 0) for name in parameter.opts]

    commands = typer.main.get_command(make_app()).commands
    found = {name: {s for p in command.params for s in spellings(p)} for name, command in commands.items()}
    expected = {name: {*own.split(), *SHARED_OPTIONS.split()} for name, own in COMMANDS.items()}
    expected |= {"compile": set(COMPILE.split()), "generate": set(GENERATE.split())}
    assert found == expected | {"exec": {"script", "arguments*", "-m"}}
    options = {word.rstrip("=*") for words in found.values() for word in words if word.startswith("-")}
    listed = {word for word in code_in(*MANUAL) if re.match("--?[a-z]", word)}
    assert listed == options | {"-h", "--help", "--version"}

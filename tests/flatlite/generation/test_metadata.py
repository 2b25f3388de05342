"""What each field of a container's metadata does to the prompt, or why it is refused.

The expected prompts of model types, affixes and start tokens are those that litert-lm-api 0.20 builds.
"""

import json

import numpy as np
import pytest
from litert_lm_builder import litertlm_builder as lm

from flatlite import ArgumentError, Limits, ModelBuilder, ModelError
from flatlite.generation import TextGenerator
from flatlite.generation.formats import with_model_type
from flatlite.generation.template import render
from flatlite.schema.language_model import read_language
from tests.support.language_models import SIZE, Toy, litertlm, protobuf, sentencepiece_model, task, tokens

MODEL = Toy().build()
TALK = [
    {"role": role, "content": text}
    for role, text in [("system", " s "), ("user", " u "), ("assistant", "a\n"), ("user", "v")]
]
AFFIXES = 'prompt_templates { user { prefix: "[" suffix: "]" } model { prefix: "(" suffix: ")" } %s } '
LATER_TURNS = "<start_of_turn>model\na<end_of_turn>\n<start_of_turn>user\nv<end_of_turn>\n<start_of_turn>model\n"
GEMMA = "<start_of_turn>user\n s \n\nu<end_of_turn>\n" + LATER_TURNS
EITHER_FORM = "{% for m in messages %}{{ m.role[0] ~ (m.content if m.content is string else '*' ~ m.content[0].text) }}"
TEMPLATE = f"jinja_prompt_template: {json.dumps(EITHER_FORM + '{% endfor %}')} "


def of_type(name, fields=""):
    return f"llm_model_type {{ {name} {{ {fields} }} }} "


def settings(path):
    language, _ = read_language(memoryview(path.read_bytes()), Limits())
    return language


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        (of_type("gemma3"), GEMMA),
        (of_type("gemma3n") + AFFIXES % "", GEMMA),
        (
            of_type("function_gemma"),
            "<start_of_turn>developer\ns<end_of_turn>\n<start_of_turn>user\nu<end_of_turn>\n" + LATER_TURNS,
        ),
        (of_type("qwen3") + AFFIXES % "", " s [ u ](a\n)[v]("),
        (AFFIXES % 'system { prefix: "{" suffix: "}" }', "{ s }[ u ](a\n)[v]("),
        (of_type("gemma3") + TEMPLATE, "s* s u* u a*a\nu*v"),
    ],
)
def test_the_format_is_the_template_or_the_type_s_or_the_affixes(metadata, expected, tmp_path):
    assert render(settings(litertlm(tmp_path, MODEL, metadata)), TALK) == expected


@pytest.mark.parametrize(("metadata", "expected"), [("", GEMMA), (of_type("generic_model"), " s [ u ](a\n)[v](")])
def test_gemma_is_known_by_its_vocabulary_where_no_type_is_named(metadata, expected, tmp_path):
    language = settings(litertlm(tmp_path, MODEL, metadata + AFFIXES % ""))
    assert render(with_model_type(language, {(105,): "<start_of_turn>"}.get), TALK) == expected


@pytest.mark.parametrize(("messages", "problem"), [(TALK[:1], "there is none"), (TALK[2:], "every other turn")])
def test_gemma_s_format_refuses_what_it_cannot_write(messages, problem, tmp_path):
    with pytest.raises(ArgumentError, match=problem):
        render(settings(litertlm(tmp_path, MODEL, of_type("gemma3"))), messages)


def test_an_older_generic_model_names_its_role_and_asks_for_strings(tmp_path):
    generic_model = protobuf((1, "model"), (2, 1))
    metadata = protobuf((2, protobuf((2, "x"))), (6, protobuf((1, generic_model))), (7, EITHER_FORM + "{% endfor %}"))
    assert render(settings(task(tmp_path, MODEL, b"", metadata)), TALK) == "s s u u ma\nuv"


@pytest.mark.parametrize(("numbers", "added"), [(None, 0), ("-1", 0), ("0", 1), ("[1, 2]", 1)])
def test_only_the_container_s_start_token_opens_the_prompt(numbers, added, tmp_path):
    metadata = f"start_token {{ token_ids {{ ids: {numbers} }} }}" if numbers else "max_num_tokens: 64"
    generator = TextGenerator(litertlm(tmp_path, MODEL, metadata, sentencepiece_model(add_dummy_prefix=False)))
    assert generator.generate("fox", max_tokens=1).prompt_tokens == len("fox") + added


@pytest.mark.parametrize(("given", "length"), [(20, 20), (1000, 64), (-1, 64)])
def test_max_num_tokens_bounds_a_cache_of_fixed_length(given, length, tmp_path):
    generator = TextGenerator(litertlm(tmp_path, MODEL, f"max_num_tokens: {given}"))
    reply = generator.generate("abc")
    assert (generator.cache_length, len(reply.tokens), reply.stop_reason) == (length, length - 3, "cache_full")


def with_free_sizes():
    """A model whose cache and prefill have free sizes. It writes the largest of the tokens in its cache."""
    main = ModelBuilder()
    for key, b, width in ("decode", main, 1), ("prefill", main.subgraph("prefill"), -1):
        inputs = {
            "tokens": b.input("tokens", (1, width), np.int32),
            "input_pos": b.input("input_pos", (width,), np.int32),
            "mask": b.input("mask", (1, 1, width, -1)),
            "kv_cache": b.input("kv_cache", (1, -1), np.int32),
        }
        first = b.op("GATHER", [inputs["input_pos"], np.int32([0, 0])], b.tensor((2,), np.int32))
        corner = b.op("MUL", [first, np.int32([0, 1])], b.tensor((2,), np.int32))
        cache = b.op(
            "DYNAMIC_UPDATE_SLICE", [inputs["kv_cache"], inputs["tokens"], corner], b.tensor((1, -1), np.int32)
        )
        outputs = {"kv_cache": cache}
        if key == "decode":
            largest = b.op("REDUCE_MAX", [cache, np.int32([1])], b.tensor((1, 1), np.int32), keep_dims=True)
            outputs["logits"] = b.op("GATHER", [np.eye(SIZE, dtype=np.float32), largest], b.tensor((1, 1, SIZE)))
        b.output(*outputs.values())
        b.signature(key, inputs=inputs, outputs=outputs)
    return main.build()


@pytest.mark.parametrize(("metadata", "length"), [("max_num_tokens: 100", 100), ("supports_thinking: false", 4096)])
def test_a_cache_of_free_length_gets_max_num_tokens(metadata, length, tmp_path):
    generator = TextGenerator(litertlm(tmp_path, with_free_sizes(), metadata))
    assert generator.cache_length == length
    assert list(generator.generate("a" * 40 + "z" + "b" * 40, max_tokens=2).tokens) == tokens("zz")


def test_a_type_that_needs_a_template_takes_only_raw_prompts_without_one(tmp_path):
    generator = TextGenerator(litertlm(tmp_path, MODEL, of_type("lfm2")))
    assert generator.generate("abc", max_tokens=1, raw=True).prompt_tokens == 3
    with pytest.raises(ModelError, match="llm_model_type, lfm2"):
        generator.generate("abc")


def test_a_model_type_that_is_not_implemented_is_named(tmp_path):
    metadata = protobuf((2, protobuf((2, "x"))), (6, protobuf((10, b""))))
    with pytest.raises(ModelError, match="llm_model_type is diffusion_gemma"):
        settings(task(tmp_path, MODEL, b"", metadata))


def container(folder, add_section, content):
    """A .litertlm file with one section, which `add_section` adds from a path."""
    (folder / "section.pbtext").write_text(content)
    builder = lm.LitertLmFileBuilder()
    builder.add_system_metadata(lm.Metadata(key="Authors", value="test", dtype=lm.DType.STRING))
    add_section(builder, str(folder / "section.pbtext"))
    with open(folder / "model.litertlm", "wb") as file:
        builder.build(file)
    return folder / "model.litertlm"


BIDIRECTIONAL = "attention_mask_settings { attention_mask_type: ATTENTION_MASK_TYPE_BIDIRECTIONAL }"


@pytest.mark.parametrize(
    ("add_section", "content", "problem"),
    [
        (lambda b, path: b.add_llm_metadata(path), "max_num_tokens: 1", "is a container with no model"),
        (lambda b, path: b.add_tflite_weights(path, lm.TfLiteModelType.PREFILL_DECODE), "w", "section of their own"),
        (lambda b, path: b.add_tflite_weights(path, lm.TfLiteModelType.VISION_ENCODER), "w", "with no model"),
        (
            lambda b, path: b.add_executor_metadata(path),
            f"llm_executor_metadata {{ {BIDIRECTIONAL} }}",
            "bidirectional",
        ),
    ],
)
def test_a_container_that_cannot_run_says_why(add_section, content, problem, tmp_path):
    with pytest.raises(ModelError, match=problem):
        TextGenerator(container(tmp_path, add_section, content))

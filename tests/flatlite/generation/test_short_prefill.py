"""The short prefill that a decoder derives from a model's own."""

import numpy as np
import pytest

from flatlite.compiled_model import CompiledModel
from flatlite.compiler.weights import WeightStore
from flatlite.generation import decoder
from flatlite.generation.decoder import CachedDecoder
from flatlite.generation.signatures import TokenSignature
from flatlite.interpreter.prepare import leading_rows
from flatlite.schema import reader
from tests.support.language_models import Toy

TOY = Toy(length=200)
PROMPT = list(range(10, 210))


def decoder_of(path):
    return CachedDecoder(CompiledModel.from_file(str(path)), lambda part: None)


def saved(folder, **layout):
    path = folder / "model.tflite"
    path.write_bytes(TOY.build((128,), **layout))
    return path


@pytest.fixture
def widths(monkeypatch):
    """The width of each signature that has run."""
    seen, run = [], TokenSignature.run
    monkeypatch.setattr(TokenSignature, "run", lambda self, *given: seen.append(self.width) or run(self, *given))
    return seen


@pytest.mark.parametrize(
    ("length", "expected"),
    [(2, [1, 1]), (12, [16, 1]), (25, [16, 16, 1]), (120, [128, 1]), (136, [128, 16, 1]), (200, [128, *[16] * 5, 1])],
)
def test_a_prompt_runs_about_as_many_rows_as_it_has(length, expected, widths, tmp_path):
    logits, _ = decoder_of(saved(tmp_path)).logits(PROMPT[:length])
    np.testing.assert_allclose(logits, TOY.logits(PROMPT[:length]), atol=1e-4)
    assert widths == expected


def test_a_model_with_a_running_state_is_padded(widths, tmp_path):
    logits, _ = decoder_of(saved(tmp_path, summing=True)).logits(PROMPT[:40])
    np.testing.assert_allclose(logits, TOY.logits(PROMPT[:40]), atol=1e-4)
    assert widths == [128, 1]


def test_a_warm_start_derives_nothing_and_reads_no_op(widths, tmp_path, monkeypatch):
    monkeypatch.setenv("FLATLITE_CACHE_DIR", str(tmp_path / "cache"))
    path = saved(tmp_path)
    cold, _ = decoder_of(path).logits(PROMPT[:12])
    monkeypatch.delattr(leading_rows, "with_leading_rows")
    monkeypatch.delattr(reader, "read_model")
    warm, _ = decoder_of(path).logits(PROMPT[:12])
    np.testing.assert_array_equal(warm, cold)
    assert widths == [16, 1] * 2


def test_a_cached_outline_serves_when_its_compiled_graph_is_missing(tmp_path, monkeypatch):
    monkeypatch.setenv("FLATLITE_CACHE_DIR", str(tmp_path / "cache"))
    path = saved(tmp_path)
    decoder_of(path)
    logits, _ = decoder_of(path).logits(PROMPT[:12])
    np.testing.assert_allclose(logits, TOY.logits(PROMPT[:12]), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gemma3_dynamic_int8", "llama_sdpa_dynamic_int8", "qwen3_composites_f32"])
def test_a_converted_model_scores_as_with_padding_and_packs_no_weight_again(name, shared, widths, monkeypatch):
    path = shared / "transformers" / f"{name}.tflite"
    expected, _ = decoder_of(path).logits(PROMPT[:22])
    monkeypatch.setattr(decoder, "SHORT_WIDTH", 6)
    short = decoder_of(path)
    short.logits(PROMPT[1:18])  # the model's own prefill packs the weights
    monkeypatch.delattr(WeightStore, "_new_block")
    logits, _ = short.logits(PROMPT[:22])
    assert widths[-3:] == [16, 6, 1]
    np.testing.assert_allclose(logits, expected, atol=1e-4)

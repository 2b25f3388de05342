"""Tiny language models whose scores have a formula, and the files that hold them."""

import io
import itertools
import json
import struct
import zipfile

import numpy as np
import sentencepiece
from litert_lm_builder import litertlm_builder as lm

from flatlite import ModelBuilder

SPECIALS = ["<pad>", "<s>", "</s>", "<turn>"]
SIZE = len(SPECIALS) + 256
DEPTH = 8
CHAT = "{{ bos_token }}{% for m in messages %}<turn>{{ m.role[0] }}{{ m.content }}</s>{% endfor %}<turn>a"


def letter(byte):
    hidden = [b for b in range(256) if not (33 <= b < 127 or 161 <= b < 173 or b > 173)]
    return chr(256 + hidden.index(byte) if byte in hidden else byte)


def tokenizer_json():
    """A token for each byte, after the special ones."""
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    vocabulary = {token: id for id, token in enumerate([*SPECIALS, *map(letter, range(256))])}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": id, "content": text, "special": True, **flags} for id, text in enumerate(SPECIALS)],
        "pre_tokenizer": level,
        "decoder": level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }
    return json.dumps(tokenizer, indent=1, ensure_ascii=False)


def sentencepiece_model(text="the quick brown fox jumps over a lazy dog", **options):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([text]),
        model_writer=(file := io.BytesIO()),
        model_type="char",
        user_defined_symbols=["<turn>"],
        normalization_rule_name="identity",
        minloglevel=2,
        **options,
    )
    return file.getvalue()


def tokens(*parts):
    """By `tokenizer_json`."""
    spelled = (
        [SPECIALS.index(part)] if part in SPECIALS else [b + len(SPECIALS) for b in part.encode()] for part in parts
    )
    return list(itertools.chain(*spelled))


class Toy:
    """The scores depend on every token and its place. Given a `script`, they recite it instead."""

    def __init__(self, length=64, script=None):
        random = np.random.default_rng(0)
        self.length = length
        self.table, self.head = random.normal(size=(2, SIZE, DEPTH)).astype(np.float32)
        self.places = random.normal(size=(length, DEPTH)).astype(np.float32)
        self.chain = np.zeros((SIZE, SIZE), np.float32)
        self.chain[:, : len(SPECIALS)] = -1000
        if script:
            assert len(set(script)) == len(script)
            self.chain[:, script[0]] = 1000
            self.chain[script[:-1], script[1:]] = 2000

    def logits(self, tokens):
        return self.head @ (self.table[tokens] * self.places[: len(tokens)]).mean(0) + self.chain[tokens[-1]]

    def greedy(self, prompt, count):
        written = []
        for _ in range(count):
            written.append(int(self.logits(prompt + written).argmax()))
        return tuple(written)

    def build(self, prefills=(16,), mask=np.float32, fed="tokens", summing=False, extra=None):
        """With `summing`, the state is the running sum, which cannot be wound back."""
        main = ModelBuilder()
        for key, width in {"decode": 1, **{f"prefill_{width}": width for width in prefills}}.items():
            self._signature(main if key == "decode" else main.subgraph(key), key, width, mask, fed, summing, extra)
        return main.build()

    def embedder(self):
        b = ModelBuilder()
        b.output(b.op("GATHER", [self.table, b.input("token_ids", (1, 1), np.int32)], b.tensor((1, 1, DEPTH))))
        b.signature("decode_embedder")
        return b.build()

    def _signature(self, b, key, width, mask, fed, summing, extra):
        def op(name, *inputs, shape, dtype=np.float32, **options):
            return b.op(name, inputs, b.tensor(shape, dtype), **options)

        length, rows, one = self.length, (1, width, DEPTH), (1, 1, DEPTH)
        inputs = {
            fed: b.input(fed, (1, width), np.int32) if fed == "tokens" else b.input(fed, rows),
            "input_pos": b.input("input_pos", (width,), np.int32),
            "kv_cache": b.input("kv_cache", one if summing else (1, length, DEPTH)),
            **({"mask": b.input("mask", (1, 1, width, length), mask)} if mask else {}),
            **({extra: b.input(extra, (1,))} if extra else {}),
        }
        at = inputs["input_pos"]
        x = op("GATHER", self.table, inputs[fed], shape=rows) if fed == "tokens" else inputs[fed]
        x = op("MUL", x, op("GATHER", self.places, at, shape=rows[1:]), shape=rows)
        first = op("GATHER", at, np.int32([0]), shape=(1,), dtype=np.int32)
        if summing:
            due = op("ADD", first, np.arange(width, dtype=np.int32), shape=(width,), dtype=np.int32)
            real = op("CAST", op("EQUAL", at, due, shape=(width,), dtype=bool), shape=(width,))
            real = op("RESHAPE", real, np.int32([1, 1, width]), shape=(1, 1, width))
            cache = total = op("ADD", inputs["kv_cache"], op("BATCH_MATMUL", real, x, shape=one), shape=one)
        else:
            corner = op("MUL", first, np.int32([0, 1, 0]), shape=(3,), dtype=np.int32)
            cache = op("DYNAMIC_UPDATE_SLICE", inputs["kv_cache"], x, corner, shape=(1, length, DEPTH))
        outputs = {"kv_cache": cache}
        if key == "decode":
            row = (1, 1, length)
            if mask:
                seen = op("RESHAPE", inputs["mask"], np.int32(row), shape=row, dtype=mask)
            else:
                seen = op("LESS_EQUAL", np.arange(length, dtype=np.int32).reshape(row), at, shape=row, dtype=bool)
            seen = op("EXP" if mask is np.float32 else "CAST", seen, shape=row)
            total = total if summing else op("BATCH_MATMUL", seen, cache, shape=one)
            mean = op("DIV", total, op("SUM", seen, np.int32([2]), shape=(1, 1)), shape=one)
            logits = op("FULLY_CONNECTED", mean, self.head, None, shape=(1, 1, SIZE), keep_num_dims=True)
            chain = op("GATHER", self.chain, inputs[fed], shape=(1, 1, SIZE)) if fed == "tokens" else self.chain[0]
            outputs["logits"] = op("ADD", logits, chain, shape=(1, 1, SIZE))
        b.output(*outputs.values())
        b.signature(key, inputs=inputs, outputs=outputs)


def litertlm(folder, model, metadata=None, tokenizer=None, embedder=None):
    """Written by LiteRT-LM's own builder. `metadata` is in protobuf's text form."""

    def saved(name, content):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return str(folder / name)

    builder = lm.LitertLmFileBuilder()
    builder.add_system_metadata(lm.Metadata(key="Authors", value="test", dtype=lm.DType.STRING))
    usual = (
        f'start_token {{ token_str: "<s>" }} stop_tokens {{ token_ids {{ ids: 2 }} }} jinja_prompt_template: "{CHAT}"'
    )
    builder.add_llm_metadata(saved("metadata.pbtext", usual if metadata is None else metadata))
    if isinstance(tokenizer, bytes):
        builder.add_sentencepiece_tokenizer(saved("packed.model", tokenizer))
    else:
        builder.add_hf_tokenizer(saved("packed.json", tokenizer or tokenizer_json()))
    builder.add_tflite_model(saved("packed.tflite", model), lm.TfLiteModelType.PREFILL_DECODE)
    if embedder:
        builder.add_tflite_model(saved("embedder.tflite", embedder), lm.TfLiteModelType.EMBEDDER)
    with open(folder / "model.litertlm", "wb") as file:
        builder.build(file)
    return folder / "model.litertlm"


def protobuf(*fields):
    """Of short fields, each a number and a small integer, text or message."""
    content = b""
    for number, value in fields:
        value = value.encode() if isinstance(value, str) else value
        key = number << 3 | 2 * isinstance(value, bytes)
        content += bytes([key]) if key < 128 else struct.pack("2B", key & 127 | 128, key >> 7)
        content += bytes([len(value)]) + value if isinstance(value, bytes) else bytes([value])
    return content


def task(folder, model, tokenizer, metadata):
    with zipfile.ZipFile(folder / "model.task", "w") as archive:
        for name, content in {
            "TF_LITE_PREFILL_DECODE": model,
            "TOKENIZER_MODEL": tokenizer,
            "METADATA": metadata,
        }.items():
            archive.writestr(name, content)
    return folder / "model.task"

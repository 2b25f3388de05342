"""Small SentencePiece models, and awkward strings, for the tests of TensorFlow Text's ops.

The models are stored, since each release of the library trains them differently, and so are the configs that TensorFlow
Text makes of them. To make them anew, set FLATLITE_TENSORFLOW as `tensorflow_oracle.py` says, and run
`python -m tests.support.text_tokenizers`. Then record the answers of the tests that import this module.
"""

import io
import json
import lzma
import random
import tempfile
from contextlib import chdir
from functools import cache
from pathlib import Path

import numpy as np

from tests.support.tensorflow_oracle import ask_tensorflow, strings

STORED = Path(__file__).with_suffix(".json.xz")
CORPUS = """\
the quick brown fox jumps over the lazy dog
a model reads the text, and the tokens go to the next layer
then the other foxes went over there to rest
héllo wörld, 12 or 345 of them
こんにちは 世界 🙂
these are the things that the little dog thought of
"""
# Rules of normalisation, from code points to code points. Unicode's own would make each model 240 kB.
RULES = "9\t20\nA\t20\nA0\t20\n3000\t20\n200B\t\n54\t74\n65 301\tE9\nFB01\t66 69\nFF41\t61\n"
TRAINING = {
    "unigram": {"user_defined_symbols": ["<sep>"]},
    "bpe": {"model_type": "bpe"},
    "bytes": {"byte_fallback": True, "vocab_size": 330},
    "bare": {"add_dummy_prefix": False, "remove_extra_whitespaces": False, "bos_id": -1, "eos_id": -1},
}

TEXTS = strings(
    "The quick brown fox",
    "",
    " ",
    "  over \t the\r\nlazy  dog ",
    "he\u0301llo\u00a0wörld\u3000こんにちは\u2003世界\u200b\u0085x\x1cy\ufeffz",
    "🙂 fox🦊🦊 👩\u200d👩\u200d👧",
    "\ufb01ne \uff41<sep>QQQ \ufffd ▁the",
    b"bad \xff\xfe bytes \xe3\x81 cut\xe2\x80",
    b"\xed\xa0\x80 \xc0\xa0 nul\0here\0",
)


@cache
def _stored(name):
    return [part.encode("latin-1") for part in json.loads(lzma.decompress(STORED.read_bytes()))[name]]


def proto(name="unigram"):
    return _stored(name)[0]


def configs(name="unigram"):
    """TensorFlow Text's configs for a model: its encoder's and decoder's, and the whitespace tokeniser's."""
    _, encoder, decoder, spaces = _stored(name)
    return np.frombuffer(encoder, np.uint8), np.frombuffer(decoder, np.uint8), np.array(spaces, object)


def jumbled(count):
    """Strings of random parts of the corpus and of TEXTS, which may be cut within a character."""
    draw = random.Random(0).random  # the one method whose values every Python keeps
    source = CORPUS.encode() + b"".join(TEXTS)

    def part():
        start = int(draw() * len(source))
        return source[start : start + int(draw() * 12)]

    return strings(*(b"".join(part() for _ in range(5)) for _ in range(count)))


def _trained(options):
    from sentencepiece import SentencePieceTrainer

    written = io.BytesIO()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):  # the model holds the rules' path
        Path("rules.tsv").write_text(RULES)
        SentencePieceTrainer.train(
            sentence_iterator=iter(CORPUS.splitlines()),
            model_writer=written,
            normalization_rule_tsv="rules.tsv",
            hard_vocab_limit=False,
            minloglevel=2,
            **{"vocab_size": 80} | options,
        )
    return written.getvalue()


def _store():
    models = {}
    for name, options in TRAINING.items():
        parts = [_trained(options)]
        if not options.get("byte_fallback"):  # of which TensorFlow Text makes no config
            parts += ask_tensorflow("text configs", [], {"proto": parts[0]})
        models[name] = [part.decode("latin-1") for part in parts]
    STORED.write_bytes(lzma.compress(json.dumps(models).encode()))


if __name__ == "__main__":
    _store()

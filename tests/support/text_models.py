"""Converts text models as users write them, and records TensorFlow's results for tests/ops/flex/test_text_models.py.

Run it with a Python that has TensorFlow 2.18.
"""

import json
import lzma
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from keras import layers

SENTENCES = np.array(["The quick, brown fox!", "Héllo <br /> wörld  again fox", "", "the dog's 12 bones"], object)
WORDS, NUMBERS = np.array([["a", "b"], ["zz", "c"], ["é", "b"]], object), np.int64([[1, 5], [7, 99], [5, 5]])
EMBEDDINGS = np.arange(32, dtype=np.float32).reshape(16, 2)
SCORES = np.random.RandomState(0).randn(2, 9, 5).astype(np.float32)


def vectorization(**options):
    layer = layers.TextVectorization(**options)
    layer.adapt(tf.constant(SENTENCES[::3]))
    return layer


def ids(x):
    return tf.strings.to_hash_bucket_fast(tf.strings.split(x), 16)


class Counter(tf.Module):
    def __init__(self):
        self.lookup_table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)

    def __call__(self, x):
        self.lookup_table.insert(x, self.lookup_table.lookup(x) + 1)
        return self.lookup_table.lookup(x)


MODELS = {
    **{mode: (vectorization(output_mode=mode), SENTENCES) for mode in ("int", "multi_hot", "count", "tf_idf")},
    "ngrams": (vectorization(ngrams=3, output_sequence_length=12), SENTENCES),
    "characters": (vectorization(split="character"), SENTENCES),
    "string lookup": (layers.StringLookup(vocabulary=["a", "b", "c"], num_oov_indices=3, mask_token=""), WORDS),
    "integer lookup": (layers.IntegerLookup(vocabulary=[5, 7], num_oov_indices=2, output_mode="count"), NUMBERS),
    "salted hashing": (layers.Hashing(16, salt=[1, 2], output_mode="multi_hot"), NUMBERS),
    "crossing": (lambda x: layers.HashedCrossing(20)((x[:, 0], x[:, 1])), WORDS),
    "counter": (Counter(), WORDS[:, 0]),
    "ragged embedding": (lambda x: tf.reduce_sum(tf.gather(EMBEDDINGS, ids(x)), 1), SENTENCES),
    "sparse embedding": (lambda x: tf.nn.safe_embedding_lookup_sparse(EMBEDDINGS, ids(x).to_sparse()), SENTENCES),
    "ragged loop": (lambda x: tf.map_fn(lambda row: row[:2], tf.strings.split(x)).to_tensor(), SENTENCES),
    "ctc loss": (lambda x: tf.nn.ctc_loss([[1, 2, 2], [3, 1, 0]], x, [3, 2], [9, 7], logits_time_major=False), SCORES),
}


def recorded(function, x):
    """The model, its input, and the results of two runs."""
    module = tf.Module()
    module.table = getattr(function, "_lookup_layer", function)
    module.table = getattr(module.table, "lookup_table", None)
    module.weights = [variable.value for variable in getattr(function, "weights", ())]
    module.function = function if isinstance(function, tf.Module) else None
    spec = tf.TensorSpec((None, *x.shape[1:]), tf.constant(x).dtype)
    module.run = tf.function(lambda x: function(x), input_signature=[spec], autograph=False)
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(module, folder, signatures=module.run)
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
        converter.target_spec.experimental_select_user_tf_ops = ["StringNGrams"]
        model = converter.convert()
    return [model.decode("latin-1"), x.tolist(), [module.run(x).numpy().tolist() for _ in range(2)]]


records = json.dumps({name: recorded(*case) for name, case in MODELS.items()}, default=bytes.decode)
(Path(__file__).parents[1] / "ops/flex/test_text_models.json.xz").write_bytes(lzma.compress(records.encode()))

"""Models as in TensorFlow's tutorial on on-device training. It is a part of `tensorflow_child.py`."""

import sys
import tempfile
from contextlib import redirect_stdout

import tensorflow as tf

INPUTS = tf.TensorSpec([None, 40], tf.float32)
LABELS = tf.TensorSpec([None, 3], tf.float32)
PATH = tf.TensorSpec([], tf.string)


class Classifier(tf.Module):
    """The tutorial's four signatures. Its first layer is large enough for the converter to compress."""

    def __init__(self, optimizer, is_tracked):
        layers = [tf.keras.layers.Dense(26, activation="relu", name="first"), tf.keras.layers.Dense(3, name="second")]
        self.network = tf.keras.Sequential([tf.keras.Input([40]), *layers], name="net")
        self.optimizer = getattr(tf.keras.optimizers, optimizer)(name="optimizer")
        self.optimizer.build(self.network.trainable_variables)
        if is_tracked:
            self.tracked = [variable.value for variable in self.all_variables()]

    def all_variables(self):
        return self.network.variables + self.optimizer.variables

    def update(self, gradients, weights):
        self.optimizer.apply_gradients(zip(gradients, weights, strict=True))

    @tf.function(input_signature=[INPUTS, LABELS])
    def train(self, x, y):
        with tf.GradientTape() as tape:
            loss = tf.keras.losses.CategoricalCrossentropy(from_logits=True)(y, self.network(x))
        weights = self.network.trainable_variables
        self.update(tape.gradient(loss, weights), weights)
        return {"loss": loss}

    @tf.function(input_signature=[INPUTS])
    def infer(self, x):
        return {"output": tf.nn.softmax(self.network(x))}

    @tf.function(input_signature=[PATH])
    def save(self, checkpoint_path):
        weights = self.network.weights
        names = [weight.path for weight in weights]
        tf.raw_ops.Save(filename=checkpoint_path, tensor_names=names, data=[weight.value for weight in weights])
        return {"checkpoint_path": checkpoint_path}

    @tf.function(input_signature=[PATH])
    def restore(self, checkpoint_path):
        restored = {}
        for weight in self.network.weights:
            value = tf.raw_ops.Restore(file_pattern=checkpoint_path, tensor_name=weight.path, dt=weight.dtype)
            weight.assign(tf.reshape(value, weight.shape))
            restored[weight.path] = value
        return restored


class ScatteringClassifier(Classifier):
    """It updates its variables with an op that has no builtin form, so the converter leaves them all to Flex ops."""

    def update(self, gradients, weights):
        for gradient, weight in zip(gradients, weights, strict=True):
            weight.value.scatter_nd_sub(tf.range(weight.shape[0])[:, None], 0.1 * gradient)


def convert_and_train(x, y, steps, optimizer="SGD", is_tracked=True, scatters=False, float16=False, offsets=False):
    """The untrained file; the Keras variables before and after so many steps on one batch; and the last inference."""
    tf.keras.utils.set_random_seed(0)
    model = (ScatteringClassifier if scatters else Classifier)(optimizer, is_tracked)
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        signatures = {key: getattr(model, key) for key in ("train", "infer", "save", "restore")}
        tf.saved_model.save(model, folder, signatures=signatures)
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
        converter.experimental_enable_resource_variables = True
        converter._experimental_use_buffer_offset = offsets
        if float16:
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            converter.target_spec.supported_types = [tf.float16]
        content = converter.convert()

    def values():
        return {variable.path: variable.numpy()[...] for variable in model.all_variables()}

    before = values()
    x, y = tf.constant(x), tf.constant(y)
    for _ in range(steps):
        model.train(x, y)
    return content, before, values(), model.infer(x)["output"].numpy()

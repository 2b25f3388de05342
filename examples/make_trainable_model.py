"""Convert an untrained classifier of 8×8 digits to a .tflite file that has a `train` and an `infer` signature.

    pip install tensorflow-cpu==2.18.*
    python examples/make_trainable_model.py [FOLDER]

It follows TensorFlow's tutorial on on-device training. Only this conversion needs TensorFlow: see docs/training.md.
"""

import sys
import tempfile
from pathlib import Path

import tensorflow as tf

IMAGES = tf.TensorSpec([None, 8, 8], tf.float32)
ONE_HOT_LABELS = tf.TensorSpec([None, 10], tf.float32)


class Classifier(tf.Module):
    """A network with one hidden layer. Each of its two functions becomes a signature."""

    def __init__(self):
        self.network = tf.keras.Sequential(
            [
                tf.keras.Input([8, 8]),
                tf.keras.layers.Flatten(),
                tf.keras.layers.Dense(32, activation="relu", name="hidden"),
                tf.keras.layers.Dense(10, name="scores"),
            ],
            name="digits",
        )
        self.optimizer = tf.keras.optimizers.SGD(learning_rate=0.3)
        self.optimizer.build(self.network.trainable_variables)
        self.loss = tf.keras.losses.CategoricalCrossentropy(from_logits=True)
        # A tf.Module does not see Keras 3's variables. Without this list, the file would have no first values for them.
        self.tracked = [variable.value for variable in self.network.variables + self.optimizer.variables]

    @tf.function(input_signature=[IMAGES, ONE_HOT_LABELS])
    def train(self, x, y):
        """Take one step of gradient descent on a batch."""
        with tf.GradientTape() as tape:
            loss = self.loss(y, self.network(x))
        weights = self.network.trainable_variables
        self.optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
        return {"loss": loss}

    @tf.function(input_signature=[IMAGES])
    def infer(self, x):
        return {"probabilities": tf.nn.softmax(self.network(x))}


def convert(classifier):
    """The bytes of the .tflite file, in which the weights stay variables."""
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(classifier, folder, signatures={"infer": classifier.infer, "train": classifier.train})
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
        converter.experimental_enable_resource_variables = True
        return converter.convert()


if __name__ == "__main__":
    tf.keras.utils.set_random_seed(0)
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
    (folder / "digits_trainable.tflite").write_bytes(convert(Classifier()))

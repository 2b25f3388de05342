from tests.support.tensorflow_graphs import Steps
from tests.support.tensorflow_oracle import noise


def test_values_come_back():
    tf = Steps()
    full = tf.OptionalFromValue([tf.Identity(noise(2, 3)), tf.Identity(7)])
    values = tf.OptionalGetValue(full, output_types=["float32", "int32"], output_shapes=[None, []])
    tf.check(values, values.second, tf.OptionalHasValue(full), tf.OptionalHasValue(tf.OptionalNone()))


def test_none_has_no_value():
    tf = Steps()
    value = tf.OptionalGetValue(tf.OptionalNone(), output_types=["float32"], output_shapes=[None])
    tf.check(value, refusal="holds 0 tensors")

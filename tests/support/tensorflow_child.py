"""Runs TensorFlow's ops for `tensorflow_oracle.py`, in a Python of its own. Pickles go in and out."""

import pickle
import sys

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_registry


def run(name, inputs, attributes):
    """The NodeDef, the same without its defaults, and the results, which are None if the op refuses the values."""
    definition, feed = op_def_registry.get(name), {}

    def fed(array):
        dtype = tf.string if array.dtype == object else array.dtype
        feed[(placeholder := tf.compat.v1.placeholder(dtype))] = array
        return placeholder

    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        given = zip(definition.input_arg, tf.nest.map_structure(fed, inputs), strict=True)
        getattr(tf.raw_ops, name)(**{argument.name: value for argument, value in given}, **attributes)
        op = graph.get_operations()[-1]
        try:
            results = session.run(list(op.outputs), feed)
        except tf.errors.InvalidArgumentError:
            results = None
    bare = op.node_def
    for attribute in definition.attr:
        if attribute.HasField("default_value") and bare.attr[attribute.name] == attribute.default_value:
            del bare.attr[attribute.name]
    dtypes = [np.dtype(out.dtype.as_numpy_dtype) for out in op.outputs]
    arrays = [np.array(value, dtype) for value, dtype in zip(results or [[]] * len(dtypes), dtypes, strict=True)]
    return op.node_def.SerializeToString(True), bare.SerializeToString(True), results is None, arrays


while sys.stdin.buffer.peek():
    try:
        answer = run(*pickle.load(sys.stdin.buffer))
    except Exception as error:
        answer = repr(error)
    pickle.dump(answer, sys.stdout.buffer)
    sys.stdout.buffer.flush()

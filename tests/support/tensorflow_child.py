"""Runs TensorFlow's ops for `tensorflow_oracle.py`, in a Python of its own. Pickles go in and out."""

import pickle
import sys
from contextlib import redirect_stdout
from inspect import signature

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_registry
from tensorflow_training import convert_and_train

# The last comes of a message that quotes bytes.
REFUSALS = tf.errors.InvalidArgumentError, tf.errors.OutOfRangeError, tf.errors.FailedPreconditionError, UnicodeError


def run(name, inputs, attributes):
    """The NodeDef, the same without its defaults, and the results, which are None if the op refuses the values."""
    definition, feed = op_def_registry.get(name), {}

    def fed(array):
        dtype = tf.string if array.dtype == object else array.dtype
        shape = array.shape if name.endswith("ND") else None  # the others find a bad shape only when they run
        feed[(placeholder := tf.compat.v1.placeholder(dtype, shape))] = array
        return placeholder

    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        add = getattr(tf.raw_ops, name)
        add(**dict(zip(signature(add).parameters, tf.nest.map_structure(fed, inputs), strict=False)), **attributes)
        op = graph.get_operations()[-1]
        try:
            results = session.run(list(op.outputs), feed)
        except REFUSALS:
            results = None
    bare = op.node_def
    for attribute in definition.attr:
        if attribute.HasField("default_value") and bare.attr[attribute.name] == attribute.default_value:
            del bare.attr[attribute.name]
    dtypes = [np.dtype(out.dtype.as_numpy_dtype) for out in op.outputs]
    arrays = [np.array(value, dtype) for value, dtype in zip(results or [[]] * len(dtypes), dtypes, strict=True)]
    return op.node_def.SerializeToString(True), bare.SerializeToString(True), results is None, arrays


def run_steps(steps, wanted):
    """Each step's NodeDef and output types, and the wanted results, or else the op that refused."""
    ops, feed = [], {}

    def tensor(x):
        if isinstance(x, list):
            return list(map(tensor, x))
        if isinstance(x[0], int):
            return ops[x[0]].outputs[x[1]]
        dtype, shape, values = x
        placeholder = tf.compat.v1.placeholder(tf.string if dtype == "object" else dtype)
        feed[placeholder] = np.array(values, dtype).reshape(shape)
        return placeholder

    every_op = tf.compat.v1.ConfigProto()
    every_op.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Graph().as_default() as graph, tf.compat.v1.Session(config=every_op) as session:
        for name, inputs, attributes in steps:
            given = zip(op_def_registry.get(name).input_arg, tensor(inputs), strict=True)
            with graph.control_dependencies(ops[-1:]):
                getattr(tf.raw_ops, name)(**{argument.name: value for argument, value in given}, **attributes)
            ops.append(graph.get_operations()[-1])
        try:
            results, _ = session.run((outputs := tensor(wanted), ops[-1]), feed)
            results = [np.array(x, out.dtype.as_numpy_dtype) for x, out in zip(results, outputs, strict=True)]
        except tf.errors.OpError as error:
            results = error.op.type
    return [(op.node_def.SerializeToString(True), [out.dtype.name for out in op.outputs]) for op in ops], results


def convert(source, shapes):
    """A Keras model, converted with list ops, and its interpreter's result for an input of each shape."""
    tf.keras.utils.set_random_seed(0)
    model = tf.keras.Sequential(eval(source, {"tf": tf, **vars(tf.keras.layers)}))
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
    converter._experimental_lower_tensor_list_ops = False
    with redirect_stdout(sys.stderr):
        content = converter.convert()
    runner, runs = tf.lite.Interpreter(model_content=content).get_signature_runner(), []
    for shape in shapes:
        x = np.random.default_rng(0).integers(-4, 5, shape).astype(np.float32) / 4
        x[0, 1:2] = 0  # a step to mask
        runs.append([x, *runner(**dict.fromkeys(runner.get_input_details(), x)).values()])
    return content, runs


while sys.stdin.buffer.peek():
    try:
        name, inputs, attributes = pickle.load(sys.stdin.buffer)
        whole_graph = {"steps": run_steps, "keras": convert, "training": convert_and_train}.get(name)
        answer = whole_graph(**attributes) if whole_graph else run(name, inputs, attributes)
    except Exception as error:
        answer = repr(error)
    pickle.dump(answer, sys.stdout.buffer)
    sys.stdout.buffer.flush()

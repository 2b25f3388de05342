"""Runs TensorFlow's ops for `tensorflow_oracle.py`, in a Python of its own. Pickles go in and out."""

import pickle
import sys
import tempfile
from contextlib import redirect_stdout
from importlib import import_module
from inspect import ismodule, signature
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_registry
from tensorflow_training import convert_and_train

# The last comes of a message that quotes bytes.
REFUSALS = tf.errors.InvalidArgumentError, tf.errors.OutOfRangeError, tf.errors.FailedPreconditionError, UnicodeError


def raw_op(name):
    """The function that adds an op of TensorFlow, or else of TensorFlow Text."""
    if hasattr(tf.raw_ops, name):
        return getattr(tf.raw_ops, name)
    spelled = name.replace(">", "_")
    for library in "sentencepiece_tokenizer", "fast_sentencepiece_tokenizer", "whitespace_tokenizer", "ngrams_op":
        for module in vars(import_module(f"tensorflow_text.python.ops.{library}")).values():
            if ismodule(module) and hasattr(module, spelled):
                return getattr(module, spelled)
    raise KeyError(name)


def run(name, inputs, attributes):
    """The NodeDef, the same without its defaults, and the results, which are None if the op refuses the values."""
    add = raw_op(name)
    definition, feed = op_def_registry.get(name), {}

    def fed(array):
        dtype = tf.string if array.dtype == object else array.dtype
        needs_shapes = name.endswith(("ND", "NgramsStringJoin"))  # the others find a bad shape only when they run
        shape = array.shape if needs_shapes else None
        feed[(placeholder := tf.compat.v1.placeholder(dtype, shape))] = array
        return placeholder

    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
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
            add = raw_op(name)
            given = zip(op_def_registry.get(name).input_arg, tensor(inputs), strict=True)
            with graph.control_dependencies(ops[-1:]):
                add(**{argument.name: value for argument, value in given}, **attributes)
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


def save_checkpoint(names, tensors, slices=None):
    """The bytes of the file that Save writes, or SaveSlices if there are `slices`. A tensor is a list of fields."""
    data = [tf.constant(np.array(values, dtype).reshape(shape), as_type(dtype)) for dtype, shape, values in tensors]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "checkpoint")
        if slices:
            tf.raw_ops.SaveSlices(filename=str(path), tensor_names=names, shapes_and_slices=slices, data=data)
        else:
            tf.raw_ops.Save(filename=str(path), tensor_names=names, data=data)
        return path.read_bytes()


def restore_checkpoint(content, names, dtypes):
    """The tensors that Restore reads from a file with these bytes."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "checkpoint")
        path.write_bytes(content)
        return [
            np.array(tf.raw_ops.Restore(file_pattern=str(path), tensor_name=name, dt=as_type(dtype)).numpy(), dtype)
            for name, dtype in zip(names, dtypes, strict=True)
        ]


def as_type(dtype):
    return tf.string if dtype == "object" else tf.as_dtype(dtype)


def convert_trainable():
    """A small classifier with the four signatures of TensorFlow's tutorial on training on a device."""
    features, labels = tf.TensorSpec([None, 3]), tf.TensorSpec([None, 2])
    path = tf.TensorSpec([], tf.string)

    class Classifier(tf.Module):
        def __init__(self):
            self.kernel = tf.Variable(np.float32([[1, -1], [0.5, 0], [0, 2]]), name="dense/kernel")
            self.bias = tf.Variable(np.float32([0.25, 0]), name="dense/bias")
            self.steps = tf.Variable(np.int64(0), name="steps")
            self.saved = [self.kernel, self.bias, self.steps]

        @tf.function(input_signature=[features])
        def infer(self, x):
            return {"logits": x @ self.kernel + self.bias, "steps": self.steps.read_value()}

        @tf.function(input_signature=[features, labels])
        def train(self, x, y):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(x @ self.kernel + self.bias - y))
            weights = [self.kernel, self.bias]
            for weight, gradient in zip(weights, tape.gradient(loss, weights), strict=True):
                weight.assign_sub(gradient / 8)
            self.steps.assign_add(1)
            return {"loss": loss}

        @tf.function(input_signature=[path])
        def save(self, checkpoint_path):
            values = [variable.read_value() for variable in self.saved]
            tf.raw_ops.Save(filename=checkpoint_path, tensor_names=[each.name for each in self.saved], data=values)
            return {"checkpoint_path": checkpoint_path}

        @tf.function(input_signature=[path])
        def restore(self, checkpoint_path):
            restored = {}
            for variable in self.saved:
                value = tf.raw_ops.Restore(file_pattern=checkpoint_path, tensor_name=variable.name, dt=variable.dtype)
                variable.assign(value)
                restored[variable.name] = value
            return restored

    module = Classifier()
    signatures = {key: getattr(module, key).get_concrete_function() for key in ("infer", "train", "save", "restore")}
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        tf.saved_model.save(module, folder, signatures)
        converter = tf.lite.TFLiteConverter.from_saved_model(folder)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
        converter.experimental_enable_resource_variables = True
        return converter.convert()


def train_from_checkpoint(model, content, x, y):
    """Has TensorFlow's interpreter restore a file (if any), train for one step, and save.

    Gives that file's bytes, and what `infer` says of `x` before the step and after it.
    """
    interpreter = tf.lite.Interpreter(model_content=model)
    infer, train, save, restore = map(interpreter.get_signature_runner, ("infer", "train", "save", "restore"))
    x, y = np.float32(x), np.float32(y)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "checkpoint")
        if content:
            path.write_bytes(content)
            restore(checkpoint_path=np.array(str(path), np.bytes_))
        before = infer(x=x)
        train(x=x, y=y)
        save(checkpoint_path=np.array(str(path), np.bytes_))
        results = [{name: np.asarray(value) for name, value in each.items()} for each in (before, infer(x=x))]
        return path.read_bytes(), *results


def convert_text(source, proto, x, as_flex):
    """A function of TensorFlow Text, converted to Flex ops or to custom ones, and TensorFlow's results for `x`."""
    import tensorflow_text as text

    spec = tf.TensorSpec([None] * x.ndim, tf.string)
    names = {"tf": tf, "text": text, "proto": proto}
    function = tf.function(eval(source, names), input_signature=[spec], autograph=False).get_concrete_function()
    converter = tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module())
    if as_flex:
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
        converter.target_spec.experimental_select_user_tf_ops = sorted(
            {op.type for op in function.graph.get_operations() if not hasattr(tf.raw_ops, op.type)}
        )
    converter.allow_custom_ops = True
    with redirect_stdout(sys.stderr):
        content = converter.convert()
    return content, np.array(function(tf.constant(x, tf.string)))


def text_configs(proto):
    """The configs that TensorFlow Text makes: SentencePiece's encoder and decoder, and that of white space."""
    from tensorflow_text.core.pybinds import pywrap_model_converter, pywrap_whitespace_tokenizer_config_builder

    return [
        pywrap_model_converter.convert_sentencepiece_model(proto),
        pywrap_model_converter.convert_sentencepiece_model_for_decoder(proto),
        pywrap_whitespace_tokenizer_config_builder.build_whitespace_tokenizer_config(),
    ]


# What is asked for by name, other than one op.
TASKS = {
    "steps": run_steps,
    "keras": convert,
    "save": save_checkpoint,
    "restore": restore_checkpoint,
    "trainable": convert_trainable,
    "train": train_from_checkpoint,
    "training": convert_and_train,
    "text": convert_text,
    "text configs": text_configs,
}

while sys.stdin.buffer.peek():
    try:
        name, inputs, attributes = pickle.load(sys.stdin.buffer)
        whole_graph = TASKS.get(name)
        answer = whole_graph(**attributes) if whole_graph else run(name, inputs, attributes)
    except Exception as error:
        answer = repr(error)
    pickle.dump(answer, sys.stdout.buffer)
    sys.stdout.buffer.flush()

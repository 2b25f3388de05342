"""Train a small network on handwritten digits, quantise it to int8, and write it as a .tflite file.

    pip install scikit-learn
    python examples/make_digits_model.py [FOLDER]

The data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak, from the UCI Machine Learning
Repository (CC BY 4.0), as scikit-learn ships it: 1,797 images of 8×8 pixels. They are rescaled here to 0..255.
"""

import sys
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from sklearn.datasets import load_digits

import flatlite

HELD_OUT = 360
EPOCHS = 20
BATCH = 32
LEARNING_RATE = 0.05
MOMENTUM = 0.9

# Two 3×3 convolutions, each with a ReLU and a 2×2 max pool, then a dense layer. Output channels come first.
WEIGHT_SHAPES = [(16, 3, 3, 1), (32, 3, 3, 16), (10, 2 * 2 * 32)]


def load(rng):
    """Pixels and labels to train on, and those that are held out."""
    digits = load_digits()
    order = rng.permutation(len(digits.target))
    pixels = np.round(digits.images[order, :, :, None] * 255 / 16).astype(np.uint8)
    labels = digits.target[order].astype(np.uint8)
    return (pixels[HELD_OUT:], labels[HELD_OUT:]), (pixels[:HELD_OUT], labels[:HELD_OUT])


def patches(images):
    """The 3×3 neighbourhood of each pixel: [batch, row, column, 3, 3, channel]."""
    padded = np.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)])
    return np.moveaxis(sliding_window_view(padded, (3, 3), axis=(1, 2)), 3, -1)


def convolve(images, weights):
    """A 3×3 convolution with SAME padding, as a product with the patches (im2col)."""
    return np.tensordot(patches(images), weights, axes=([3, 4, 5], [1, 2, 3]))


def pool(images):
    """A 2×2 max pool."""
    batch, rows, columns, channels = images.shape
    return images.reshape(batch, rows // 2, 2, columns // 2, 2, channels).max(axis=(2, 4))


def unpool(images):
    """Repeat each pixel 2×2 times, which gives the shape from before `pool`."""
    return images.repeat(2, axis=1).repeat(2, axis=2)


def forward(layers, x):
    """Run the float network. Returns each layer's input, and its output before any pooling."""
    inputs = [x]
    outputs = []
    for weights, bias in layers[:-1]:
        outputs.append(np.maximum(convolve(inputs[-1], weights) + bias, 0))
        inputs.append(pool(outputs[-1]))
    weights, bias = layers[-1]
    outputs.append(inputs[-1].reshape(len(x), -1) @ weights.T + bias)
    return inputs, outputs


def gradients(layers, x, labels):
    """The gradient of the mean cross-entropy for each layer's weights and bias, by backpropagation."""
    inputs, outputs = forward(layers, x)
    odds = np.exp(outputs[-1] - outputs[-1].max(axis=1, keepdims=True))
    # At the scores, the gradient is their softmax less the one-hot labels.
    error = (odds / odds.sum(axis=1, keepdims=True) - np.eye(10)[labels]) / len(x)
    found = [(error.T @ inputs[-1].reshape(len(x), -1), error.sum(axis=0))]
    error = (error @ layers[-1][0]).reshape(inputs[-1].shape)
    for n in reversed(range(len(layers) - 1)):
        passed = (outputs[n] == unpool(inputs[n + 1])) & (outputs[n] > 0)  # by the pool and by the ReLU
        error = unpool(error) * passed
        weight_gradient = np.tensordot(error, patches(inputs[n]), axes=([0, 1, 2], [0, 1, 2]))
        found.append((weight_gradient, error.sum(axis=(0, 1, 2))))
        # Back through a convolution: flip its kernel, and swap its input and output channels.
        error = convolve(error, layers[n][0][:, ::-1, ::-1].swapaxes(0, 3))
    return found[::-1]


def train(rng, x, labels):
    """Gradient descent with momentum, at a rate that falls to zero."""
    layers = []
    for shape in WEIGHT_SHAPES:
        deviation = np.sqrt(2 / np.prod(shape[1:]))  # He initialisation
        layers.append((rng.normal(0, deviation, shape), np.zeros(shape[0])))
    parameters = [array for layer in layers for array in layer]
    velocities = [np.zeros_like(array) for array in parameters]
    for epoch in range(EPOCHS):
        for batch in np.array_split(rng.permutation(len(x)), len(x) // BATCH):
            slopes = [slope for layer in gradients(layers, x[batch], labels[batch]) for slope in layer]
            for parameter, velocity, slope in zip(parameters, velocities, slopes, strict=True):
                velocity[...] = MOMENTUM * velocity + slope
                parameter -= LEARNING_RATE * (1 - epoch / EPOCHS) * velocity
    return layers


def int8_coding(values):
    """The scale and zero point with which −128..127 spans the values, and zero."""
    low = min(values.min(), 0)
    high = max(values.max(), 0)
    scale = (high - low) / 255
    return {"scale": scale, "zero_point": round(-128 - low / scale)}


def quantized_layer(builder, weights, bias, input_scale):
    """int8 weights with a scale for each output channel, and an int32 bias on the scale of their products."""
    scales = np.abs(weights).reshape(len(weights), -1).max(axis=1) / 127
    codes = np.round(weights.T / scales).T.astype(np.int8)
    bias_codes = np.round(bias / (input_scale * scales)).astype(np.int32)
    return builder.constant(codes, scale=scales), builder.constant(bias_codes, scale=input_scale * scales)


def build(layers, examples):
    """The int8 model. The examples show what range each layer's output needs."""
    inputs, outputs = forward(layers, examples)
    builder = flatlite.ModelBuilder()

    def tensor_like(values, coding):
        return builder.tensor((1, *values.shape[1:]), np.int8, **coding)

    coding = {"scale": 1 / 255, "zero_point": -128}  # so a code is its pixel − 128
    x = builder.input("image", (1, 8, 8, 1), np.int8, **coding)
    for layer, output, pooled in zip(layers[:-1], outputs[:-1], inputs[1:], strict=True):
        operands = [x, *quantized_layer(builder, *layer, coding["scale"])]
        coding = int8_coding(output)
        convolution = {"stride_h": 1, "stride_w": 1, "padding": "SAME", "fused_activation_function": "RELU"}
        x = builder.op("CONV_2D", operands, tensor_like(output, coding), **convolution)
        pooling = {"filter_height": 2, "filter_width": 2, "stride_h": 2, "stride_w": 2, "padding": "VALID"}
        x = builder.op("MAX_POOL_2D", [x], tensor_like(pooled, coding), **pooling)
    operands = [x, *quantized_layer(builder, *layers[-1], coding["scale"])]
    scores = builder.op("FULLY_CONNECTED", operands, tensor_like(outputs[-1], int8_coding(outputs[-1])))
    probabilities = builder.tensor((1, 10), np.int8, name="probabilities", scale=1 / 256, zero_point=-128)
    builder.output(builder.op("SOFTMAX", [scores], probabilities, beta=1.0))
    builder.signature()
    return builder


def main(folder):
    """Train and save the model, print its accuracy, and save the sample digits beside it."""
    rng = np.random.default_rng(0)
    (pixels, labels), (test_pixels, test_labels) = load(rng)
    layers = train(rng, pixels / 255, labels)
    folder.mkdir(parents=True, exist_ok=True)
    model = folder / "digits_int8.tflite"
    build(layers, pixels / 255).save(model)

    float_scores = forward(layers, test_pixels / 255)[1][-1]
    int8_scores = flatlite.Interpreter(model).run((test_pixels.astype(int) - 128).astype(np.int8))["probabilities"]
    for kind, scores in ("float", float_scores), ("int8", int8_scores):
        right = np.sum(scores.argmax(axis=1) == test_labels)
        print(f"{kind}: {right} of {HELD_OUT} held-out digits are right ({right / HELD_OUT:.1%})")

    samples = np.stack([test_pixels[test_labels == digit][0, :, :, 0] for digit in range(10)])
    np.save(folder / "digit_samples.npy", samples)  # the first held-out 0, 1, … 9
    Image.fromarray(samples[7]).save(folder / "seven.png")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)

"""Stand-ins for real models: familiar shapes with random weights. `models.csv` has the real ones' sources."""

from pathlib import Path

import numpy as np

from flatlite import ModelBuilder


class Network:
    """A chain of layers in float32 or int8, as it is being built. `x` is the latest tensor, and `shape` its shape."""

    def __init__(self, dtype: type, shape: tuple[int, ...]) -> None:
        self.builder = ModelBuilder()
        self.dtype = dtype
        self.rng = np.random.default_rng(0)
        self.quantisation = {"scale": 0.02, "zero_point": -128} if dtype == np.int8 else {}
        self.x = self.builder.input("x", shape, dtype, **self.quantisation)
        self.shape = shape

    def layer(self, op: str, weights: tuple[int, ...], axis: int, shape: tuple[int, ...], **options: object) -> None:
        """Add an op with weights of the shape `weights`, whose `axis` runs over the output channels."""
        channels = weights[axis]
        values = self.rng.normal(0, 1, weights)
        spread = np.sqrt(2 * channels / values.size)  # He initialisation, which keeps activations in range
        if self.quantisation:
            scale = float(spread / 40)
            codes = np.clip(values * 40, -127, 127).astype(np.int8)
            scales = [scale] * (channels if len(weights) == 4 else 1)
            kernel = self.builder.constant(codes, scale=scales, zero_point=0, axis=axis)
            bias = self.builder.constant(np.zeros(channels, np.int32), scale=[s * 0.02 for s in scales], zero_point=0)
        else:
            kernel = self.builder.constant((values * spread).astype(np.float32))
            bias = self.builder.constant(np.zeros(channels, np.float32))
        out = self.builder.tensor(shape, self.dtype, **self.quantisation)
        self.x = self.builder.op(op, [self.x, kernel, bias], out, fused_activation_function="RELU6", **options)
        self.shape = shape

    def convolution(self, channels: int, size: int, stride: int = 1, *, depthwise: bool = False) -> None:
        shape = (1, self.shape[1] // stride, self.shape[2] // stride, channels)
        strides = {"stride_h": stride, "stride_w": stride}
        if depthwise:
            self.layer("DEPTHWISE_CONV_2D", (1, size, size, channels), 3, shape, depth_multiplier=1, **strides)
        else:
            self.layer("CONV_2D", (channels, size, size, self.shape[3]), 0, shape, **strides)

    def dense(self, channels: int) -> None:
        self.layer("FULLY_CONNECTED", (channels, self.shape[1]), 0, (self.shape[0], channels))

    def build(self) -> bytes:
        self.builder.output(self.x)
        return self.builder.build()


def separable(dtype: type) -> bytes:
    """Like MobileNet."""
    net = Network(dtype, (1, 128, 128, 3))
    net.convolution(16, 3, 2)
    for channels, stride in (32, 1), (64, 2), (64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (256, 1):
        net.convolution(net.shape[3], 3, stride, depthwise=True)
        net.convolution(channels, 1)
    return net.build()


def plain(dtype: type) -> bytes:
    """Like ResNet or VGG."""
    net = Network(dtype, (1, 64, 64, 3))
    for channels, stride in (32, 1), (32, 1), (64, 2), (64, 1), (128, 2), (128, 1):
        net.convolution(channels, 3, stride)
    return net.build()


def dense(dtype: type, batch: int = 1, layers: int = 6, width: int = 128) -> bytes:
    """A multilayer perceptron."""
    net = Network(dtype, (batch, width))
    for _ in range(layers):
        net.dense(width)
    return net.build()


def fully_convolutional() -> bytes:
    """Seven float convolutions, for pictures of any size."""
    rng = np.random.default_rng(0)
    b = ModelBuilder()
    channels = 3
    x = b.input("x", (1, -1, -1, channels))
    for filters, size, stride in (16, 3, 2), (32, 3, 2), (32, 3, 1), (64, 1, 1), (64, 3, 2), (64, 3, 1), (4, 1, 1):
        weights = rng.normal(size=(filters, size, size, channels)) / size / channels**0.5
        inputs = [x, weights.astype(np.float32), np.zeros(filters, np.float32)]
        out = b.tensor((1, 1, 1, filters))
        x = b.op("CONV_2D", inputs, out, stride_h=stride, stride_w=stride, fused_activation_function="RELU")
        channels = filters
    b.output(x)
    return b.build()


def write_all(folder: Path) -> list[Path]:
    """Write the separable, plain and dense networks, each in float32 and in int8."""
    paths = []
    for make in separable, plain, dense:
        for dtype in np.float32, np.int8:
            path = folder / f"{make.__name__}_{np.dtype(dtype)}.tflite"
            path.write_bytes(make(dtype))
            paths.append(path)
    return paths

"""Deciding how a model's pictures are preprocessed: the range of their pixels, and how they are fitted to its size."""

from collections.abc import Sequence

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError
from flatlite.data.conversion import ConversionOptions
from flatlite.data.ports import Endpoint, Port
from flatlite.predict.exporters import exporter_of
from flatlite.predict.fitting import Fit


def fit_for(endpoint: Endpoint, port: Port, settings: ConversionOptions) -> Fit:
    """How a picture is fitted to this input."""
    exporter = exporter_of(endpoint, port)
    usual = exporter.fit if exporter else Fit("stretch", padding=128)  # a model may take black bars for a TV set
    return usual._replace(method=settings.fit) if settings.fit else usual  # type: ignore[arg-type]


def normalized(pixels: Array, port: Port, settings: ConversionOptions, notes: list[str]) -> Array:
    """Pixels of 0..255 in the range that the input expects.

    That is (pixel − mean) / std if the user or the model's metadata gives either. Otherwise it is what is usual for
    the input's type: −128..127 for int8, 0..1 for real values other than uint8, and else 0..255.
    """
    takes_real_values = port.dtype.kind == "f" or (port.scale is not None and not settings.raw)
    mean = settings.mean
    std = settings.std
    if takes_real_values:
        mean = mean or port.about.mean
        std = std or port.about.std

    if mean or std:
        mean = mean or (0.0,)
        std = std or (1.0,)
        channels = pixels.shape[-1]
        for what, values in (("mean", mean), ("std", std)):
            if len(values) not in (1, channels):
                raise ArgumentError(f"the {what} has {len(values)} values, for {channels} channels in {port}")
        if 0 in std:  # the user's own was checked when it was parsed
            raise ArgumentError("the model's metadata has a std of 0: give --std")
        source = "" if settings.mean or settings.std else ", from the model's metadata"
        notes.append(f"{port.name}: normalised with mean {_listed(mean)} and std {_listed(std)}{source}")
        return np.asarray((pixels - np.array(mean, np.float32)) / np.array(std, np.float32))

    advice = "; if the model expects otherwise, give --mean and --std"
    if port.dtype == np.int8:
        notes.append(f"{port.name}: shifted pixels to -128..127{advice}")
        return (np.rint(pixels.astype(np.float32)) - 128).astype(np.int8)
    if port.dtype != np.uint8 and takes_real_values:
        notes.append(f"{port.name}: scaled pixels to 0..1{advice}")
        return pixels.astype(np.float32) / 255
    return np.rint(pixels).astype(np.uint8)


def _listed(values: Sequence[float]) -> str:
    return ",".join(f"{value:g}" for value in values)

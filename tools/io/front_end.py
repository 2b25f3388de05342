"""`--front-end`: a clip goes through a feature model, a frame at a time, on its way to an input."""

from collections import deque
from collections.abc import Iterator
from copy import deepcopy
from math import prod
from typing import IO

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.base.errors import ArgumentError
from flatlite.tools.io.conversion import Numbers, Settings, convert, dequantized
from flatlite.tools.io.sound import Clip, Excerpt, as_taken, is_quantised_for_sound
from flatlite.tools.loading import Endpoint, Port

USUAL_RATE = 16000
STREAMING_HOP, MAX_STREAMING_FRAME_LENGTH = 0.01, 0.05  # seconds
NEGLIGIBLE_TAIL = 0.02  # seconds at a clip's end that are not worth a padded frame
MAX_INVALID_FRAMES = 1000  # of padding in a row


class FrontEnd:
    def __init__(self, maker: Endpoint, main: Endpoint, hop_ms: float | None) -> None:
        maker.graph.require_ops()
        outputs = [port for port in maker.outputs if port.dtype.kind in "iuf"]
        if len(maker.inputs) != 1 or not _takes_samples(maker.inputs[0]) or not outputs:
            raise ArgumentError(
                "--front-end needs a model from a fixed number of samples, in int16 or floats, to features; "
                f"this one takes {', '.join(map(str, maker.inputs)) or 'nothing'}, "
                f"and gives {', '.join(map(str, maker.outputs))}"
            )
        self._maker, self._makers, self._hop_ms = maker, dict[int, Endpoint](), hop_ms
        self._samples, self._features = maker.inputs[0], outputs[0]
        self._size = prod(self._samples.shape)
        self._feeds_stream = len(main.inputs) > 1 or main.has_state()
        self._has_framer = any(op.name == "SignalFramer" for op in maker.graph.subgraph.operators)

    def __call__(
        self,
        file: IO[bytes] | int,
        port: Port,
        settings: Settings,
        notes: list[str],
        may_overlap: bool,
        free_seconds: int | None,
    ) -> Iterator[Excerpt]:
        """As `sound.excerpts`, with the features of successive frames in place of samples."""
        rate = settings.rate or self._samples.about.sample_rate or port.about.sample_rate
        if not rate:
            notes.append(f"{port.name}: took the front end to hear {USUAL_RATE} Hz; if it does not, give --rate")
        clip = Clip(file, port, rate or USUAL_RATE, notes)
        maker = self._fresh(port)
        shape = self._run(maker, np.zeros(self._size, np.float32))[0].shape  # the file's may be a placeholder
        hop = self._hop(port, shape, clip.rate, notes)
        count = _frames_in(port, shape) or (free_seconds and max(free_seconds * clip.rate // hop, 1))
        maker, recent, new, wasted = self._fresh(port), deque[Excerpt](maxlen=count), 0, 0
        for frame, is_padding in _frames(clip, self._size, hop):
            needs_no_more = not count or (may_overlap and len(recent) == count) if new else bool(recent)
            if is_padding and needs_no_more:
                break
            features, is_valid = self._run(maker, frame.samples)
            wasted = 0 if is_valid else wasted + is_padding
            if wasted > MAX_INVALID_FRAMES:
                raise ArgumentError("the front end says of every frame that its features are not valid")
            if is_valid:
                recent.append(frame._replace(samples=features))
                new += 1
            if new == count:
                if is_padding:
                    notes.append(f"{port.name}: padded the clip with silence")
                yield self._joined(recent, port, settings.raw, notes)
                new = 0
        if new:
            yield self._joined(recent, port, settings.raw, notes)

    def _fresh(self, port: Port) -> Endpoint:
        """Clips for several inputs are heard side by side, so each has state of its own."""
        if port.index not in self._makers:
            self._makers[port.index] = deepcopy(self._maker) if self._makers else self._maker
        if (maker := self._makers[port.index]).has_state():
            maker.graph.reset()
        return maker

    def _run(self, maker: Endpoint, samples: Array) -> tuple[Array, bool]:
        """The features, and whether every flag among the outputs says that they are valid."""
        (port,) = maker.inputs
        taken = convert(Numbers(as_taken(samples, port, raw=False).reshape(port.shape)), port, False, [])
        results = maker({port: taken})
        features = next(array for output, array in results.items() if output.index == self._features.index)
        return features, all(array.all() for array in results.values() if array.dtype == bool)

    def _hop(self, port: Port, shape: Shape, rate: int, notes: list[str]) -> int:
        size, count = self._size, _frames_in(port, shape)
        in_a_second = (rate - size) * 1000 // (rate * max(count - 1, 1)) * rate // 1000  # in whole milliseconds
        is_one_short_frame = len(_long_axes(shape)) <= 1 and STREAMING_HOP <= size / rate <= MAX_STREAMING_FRAME_LENGTH
        if self._hop_ms:
            hop, reason = round(min(self._hop_ms, 60_001) * rate / 1000), "as given"
        elif self._has_framer:
            hop, reason = size, "as it has its own framer"
        elif count > 1 and 0 < in_a_second <= size and (rate - size) // in_a_second == count - 1:
            hop, reason = in_a_second, f"so that {count} fill a second"
        elif self._feeds_stream and is_one_short_frame:
            hop, reason = round(STREAMING_HOP * rate), "as is usual for a streaming model"
        else:
            hop, reason = size, "as nothing suggests an overlap"
        if not 0 < hop <= 60 * rate:
            raise ArgumentError(f"--hop must be from one sample at {rate} Hz to a minute")
        frames = f"frames of {1000 * size / rate:g} ms every {1000 * hop / rate:g} ms"
        advice = "" if self._hop_ms else "; --hop changes that"
        notes.append(f"{port.name}: given the front end's {self._features.name} for {frames}, {reason}{advice}")
        return hop

    def _joined(self, frames: deque[Excerpt], port: Port, raw: bool, notes: list[str]) -> Excerpt:
        if len({frame.samples.shape for frame in frames}) > 1:
            raise ArgumentError("the front end's features have another shape for each frame")
        features = self._meant(np.stack([frame.samples for frame in frames]), port, raw, notes)
        if _has_time_last(port, features.shape[1:]):
            notes.append(f"{port.name}: put the frames along its last long axis")
            features = features.reshape(-1, _long_axes(port.shape)[0]).T
        return Excerpt(features.reshape(_open_shape(port)), frames[0].start, frames[-1].end)

    def _meant(self, features: Array, port: Port, raw: bool, notes: list[str]) -> Array:
        """The input's own codes, or else real values."""
        out = self._features
        if raw or features.dtype.kind == "f":
            return features
        if out.dtype == port.dtype and _have_the_same_codes(out, port):
            return features
        if out.scale is not None:
            notes.append(f"{port.name}: dequantised the front end's {out.dtype} features")
            return dequantized(features, out.scale, out.zero_point)
        if port.scale is not None or out.dtype.itemsize == 1:
            raise ArgumentError(
                f"the front end's {out} has no scale, so it cannot be converted for input {port}; "
                "--raw passes its numbers unchanged"
            )
        return features


def _takes_samples(port: Port) -> bool:
    is_plain = port.scale is None and (port.dtype == np.int16 or port.dtype.kind == "f")
    return (is_plain or is_quantised_for_sound(port)) and len(_long_axes(port.shape)) == 1 and prod(port.shape) > 0


def _have_the_same_codes(a: Port, b: Port) -> bool:
    """A tensor without a scale is taken to hold the other's codes."""
    if a.scale is None or b.scale is None:
        return True
    return np.array_equal(a.scale, b.scale) and np.array_equal(a.zero_point, b.zero_point)


def _frames(clip: Clip, size: int, hop: int) -> Iterator[tuple[Excerpt, bool]]:
    """Each frame, and whether it is mere padding, of which there is no end."""
    pieces, pending, start, length = clip.pieces(hop), np.zeros(0, np.float32), 0, 0
    while True:
        while length < start + size and (piece := next(pieces, None)) is not None:
            pending, length = np.append(pending, piece), length + len(piece)
        if not length:
            raise ArgumentError("the clip has no samples")
        samples, unheard = pending[:size], length - start - max(size - hop, 0)
        is_padding = len(samples) < size and start > 0 and unheard < NEGLIGIBLE_TAIL * clip.rate
        samples = np.pad(samples, (0, size - len(samples))) if len(samples) < size else samples
        yield Excerpt(samples, min(start, length) / clip.rate, min(start + size, length) / clip.rate), is_padding
        pending, start = pending[hop:], start + hop


def _long_axes(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _open_shape(port: Port) -> Shape:
    """With -1 for a number of frames that the model leaves free. A free first axis is a batch."""
    free = next((axis for axis, size in enumerate(port.shape) if axis and size == -port.pattern[axis] == 1), None)
    return tuple(-1 if axis == free else size for axis, size in enumerate(port.shape))


def _has_time_last(port: Port, features: Shape) -> bool:
    axes, widths = _long_axes(_open_shape(port)), _long_axes(features)[-1:]
    return len(axes) == 2 and axes[:1] == widths != axes[1:]


def _frames_in(port: Port, features: Shape) -> int:
    """How many frames' features the input takes, or 0 for any number."""
    axes, size, widths = _long_axes(_open_shape(port)), prod(features), _long_axes(features)[-1:] or (1,)
    is_in_rows = len(axes) < 2 or any(prod(axes[axis:]) in (size, *widths) for axis in range(len(axes) + 1))
    if size and (is_in_rows or _has_time_last(port, features)):
        if -1 in axes and size % prod(port.shape) == 0:
            return 0
        if prod(port.shape) >= size and prod(port.shape) % size == 0:
            return prod(port.shape) // size
    raise ArgumentError(f"input {port} is not made of frames of the front end's features, which are {list(features)}")

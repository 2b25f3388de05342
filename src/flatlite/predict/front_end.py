"""`--front-end`: a clip goes through a feature model, a frame at a time, on its way to an input.

A frame is the samples that the feature model takes in one run, and the hop is the distance from one frame's start to
the next. A window is the features of as many successive frames as the main model's input holds: a spectrogram, say.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from copy import deepcopy
from math import prod
from typing import IO

import numpy as np

from flatlite.base.arrays import Array, Shape
from flatlite.base.errors import ArgumentError
from flatlite.data.conversion import ConversionOptions, Numbers, convert, dequantized, squeezed
from flatlite.data.ports import Endpoint, Port
from flatlite.data.sound import Clip, Window, encode_samples, is_quantised_for_sound, unknown_rate

# The front end of TFLite Micro's micro speech takes frames of 30 ms at this rate, and is made of Micro's signal ops.
MICRO_SPEECH_RATE = 16000
MICRO_SPEECH_FRAME_LENGTH = 480
MAX_INVALID_FRAMES = 1000  # of padding in a row

# In seconds.
STREAMING_HOP = 0.01
MAX_STREAMING_FRAME_LENGTH = 0.05
MAX_HOP = 60
NEGLIGIBLE_REMAINDER = 0.02  # at a clip's end, it is not worth a padded frame


class FrontEnd:
    """A feature model, which makes a clip into windows of features for an input of the main model.

    Its first numeric output is the features. A frame for which any bool output is false is not valid, and is left out.
    """

    def __init__(self, feature_model: Endpoint, main_model: Endpoint, hop_ms: float | None) -> None:
        feature_model.graph.require_ops()
        inputs = feature_model.inputs
        numeric_outputs = [port for port in feature_model.outputs if port.dtype.kind in "iuf"]
        if len(inputs) != 1 or not _takes_samples(inputs[0]) or not numeric_outputs:
            raise ArgumentError(
                "--front-end needs a model from a fixed number of samples, in int16 or floats, to features; "
                f"this one takes {', '.join(map(str, inputs)) or 'nothing'}, "
                f"and gives {', '.join(map(str, feature_model.outputs))}"
            )
        self._model = feature_model
        self._instances: dict[int, Endpoint] = {}  # of the feature model, by the index of the input that each feeds
        self._hop_ms = hop_ms
        self._samples_port = inputs[0]
        self._features_port = numeric_outputs[0]
        self._frame_length = prod(self._samples_port.shape)
        self._feeds_streaming_model = len(main_model.inputs) > 1 or main_model.has_state()
        self._has_framer = any(op.name == "SignalFramer" for op in feature_model.graph.subgraph.operators)

    def __call__(
        self,
        file: IO[bytes] | int,
        port: Port,
        settings: ConversionOptions,
        notes: list[str],
        may_overlap: bool,
        free_seconds: int | None,
    ) -> Iterator[Window]:
        """As `sound.clip_windows`, with the features of successive frames in place of samples."""
        rate = settings.rate or self._samples_port.about.sample_rate or port.about.sample_rate
        if not rate:
            if not self._is_micro_speech():
                raise unknown_rate(self._samples_port)
            rate = MICRO_SPEECH_RATE
            notes.append(f"{port.name}: the front end hears {rate} Hz, because it is that of Micro's micro speech")
        clip = Clip(file, port, rate, notes)

        # The shape in the model's file may be a placeholder, so a frame of silence finds the real one.
        trial_features, _ = self._run(self._fresh_instance(port), np.zeros(self._frame_length, np.float32))
        hop = self._choose_hop(port, trial_features.shape, clip.rate, notes)
        window_frames = _frames_in(port, trial_features.shape)
        if window_frames is None and free_seconds:
            window_frames = max(free_seconds * clip.rate // hop, 1)

        frames = _frames(clip, self._frame_length, hop)
        for group in self._feature_groups(frames, port, window_frames, may_overlap, notes):
            yield self._join(group, port, settings.raw, notes)

    def _is_micro_speech(self) -> bool:
        """Whether the feature model has the frame and the filter bank of TFLite Micro's audio preprocessor."""
        has_filter_bank = any(op.name == "SignalFilterBank" for op in self._model.graph.subgraph.operators)
        return has_filter_bank and self._frame_length == MICRO_SPEECH_FRAME_LENGTH

    def _feature_groups(
        self,
        frames: Iterator[tuple[Window, bool]],
        port: Port,
        window_frames: int | None,
        may_overlap: bool,
        notes: list[str],
    ) -> Iterator[list[Window]]:
        """Run the feature model on each frame, and give the valid features in groups of `window_frames`, or all in one.

        If the clip ends within a group, that is filled up with the frames before it if it may overlap them, and else
        with the features of silence.
        """
        model = self._fresh_instance(port)
        recent = deque[Window](maxlen=window_frames)
        new_count = 0  # how many of `recent` have been in no group yet
        invalid_padding = 0
        for frame, is_padding in frames:
            if is_padding and recent:
                can_overlap = may_overlap and len(recent) == window_frames
                if new_count == 0 or window_frames is None or can_overlap:
                    break

            features, is_valid = self._run(model, frame.values)
            if is_valid:
                recent.append(frame._replace(values=features))
                new_count += 1
                invalid_padding = 0
            elif is_padding:
                invalid_padding += 1
                if invalid_padding > MAX_INVALID_FRAMES:
                    raise ArgumentError("the front end says of every frame that its features are not valid")

            if new_count == window_frames:
                if is_padding:
                    notes.append(f"{port.name}: padded the clip with silence")
                yield list(recent)
                new_count = 0
        if new_count:
            yield list(recent)

    def _fresh_instance(self, port: Port) -> Endpoint:
        """The feature model that feeds `port`, with its state reset.

        Clips for several inputs are heard side by side, so each input after the first gets a copy of its own.
        """
        if port.index not in self._instances:
            self._instances[port.index] = deepcopy(self._model) if self._instances else self._model
        model = self._instances[port.index]
        if model.has_state():
            model.graph.reset()
        return model

    def _run(self, model: Endpoint, samples: Array) -> tuple[Array, bool]:
        """The features of one frame, and whether every flag among the outputs says that they are valid."""
        (port,) = model.inputs
        encoded = encode_samples(samples, port, raw=False).reshape(port.shape)
        results = model({port: convert(Numbers(encoded), port, raw=False, notes=[])})
        # A copy of the model has ports of its own, so the output is found by its index.
        features = next(array for output, array in results.items() if output.index == self._features_port.index)
        is_valid = all(array.all() for array in results.values() if array.dtype == bool)
        return features, is_valid

    def _choose_hop(self, port: Port, features_shape: Shape, rate: int, notes: list[str]) -> int:
        """The hop in samples. A model's file does not say what it is, so without --hop it is guessed."""
        frame_length = self._frame_length
        window_frames = _frames_in(port, features_shape)
        filling_hop = _hop_that_fills_a_second(frame_length, window_frames, rate)
        gives_one_row = len(squeezed(features_shape)) <= 1
        is_short_frame = STREAMING_HOP <= frame_length / rate <= MAX_STREAMING_FRAME_LENGTH
        if self._hop_ms:
            finite_ms = min(self._hop_ms, 1000 * MAX_HOP + 1)  # infinity could not be rounded
            hop = round(finite_ms * rate / 1000)
            reason = "as given"
        elif self._has_framer:
            hop = frame_length
            reason = "as it has its own framer"
        elif filling_hop:
            hop = filling_hop
            reason = f"so that {window_frames} fill a second"
        elif self._feeds_streaming_model and gives_one_row and is_short_frame:
            hop = round(STREAMING_HOP * rate)
            reason = "as is usual for a streaming model"
        else:
            hop = frame_length
            reason = "as nothing suggests an overlap"
        if not 0 < hop <= MAX_HOP * rate:
            raise ArgumentError(f"--hop must be from one sample at {rate} Hz to a minute")

        frames = f"frames of {1000 * frame_length / rate:g} ms every {1000 * hop / rate:g} ms"
        advice = "" if self._hop_ms else "; --hop changes that"
        notes.append(f"{port.name}: given the front end's {self._features_port.name} for {frames}, {reason}{advice}")
        return hop

    def _join(self, frames: Sequence[Window], port: Port, raw: bool, notes: list[str]) -> Window:
        """The features of successive frames as one window, in the input's shape."""
        if len({frame.values.shape for frame in frames}) > 1:
            raise ArgumentError("the front end's features have another shape for each frame")
        stacked = np.stack([frame.values for frame in frames])
        features = self._as_codes_or_real_values(stacked, port, raw, notes)
        if _has_time_last(port, features.shape[1:]):
            notes.append(f"{port.name}: put the frames along its last long axis")
            row_length = squeezed(port.shape)[0]
            features = features.reshape(-1, row_length).T
        return Window(features.reshape(_open_shape(port)), frames[0].start, frames[-1].end)

    def _as_codes_or_real_values(self, features: Array, port: Port, raw: bool, notes: list[str]) -> Array:
        """Features as `convert` expects them: unchanged if they are the input's own codes, or else as real values."""
        output = self._features_port
        if raw or features.dtype.kind == "f":
            return features
        if output.dtype == port.dtype and _have_the_same_codes(output, port):
            return features
        if output.scale is not None:
            notes.append(f"{port.name}: dequantised the front end's {output.dtype} features")
            return dequantized(features, output.scale, output.zero_point)
        if port.scale is not None or output.dtype.itemsize == 1:
            raise ArgumentError(
                f"the front end's {output} has no scale, so it cannot be converted for input {port}; "
                "--raw passes its numbers unchanged"
            )
        return features


def _takes_samples(port: Port) -> bool:
    """Whether an input is one run of a fixed number of samples: floats, PCM, or quantised for sound."""
    is_plain = port.scale is None and (port.dtype == np.int16 or port.dtype.kind == "f")
    is_one_run = len(squeezed(port.shape)) == 1 and prod(port.shape) > 0
    return (is_plain or is_quantised_for_sound(port)) and is_one_run


def _have_the_same_codes(output: Port, port: Port) -> bool:
    """Whether two tensors are quantised alike. One without a scale is taken to hold the other's codes."""
    if output.scale is None or port.scale is None:
        return True
    return np.array_equal(output.scale, port.scale) and np.array_equal(output.zero_point, port.zero_point)


def _hop_that_fills_a_second(frame_length: int, frame_count: int | None, rate: int) -> int | None:
    """The hop, of whole milliseconds, at which exactly `frame_count` frames fit in a second with no gaps, if any.

    For example, 49 frames of 30 ms have 48 hops in the 970 ms after the first frame, which gives 20 ms.
    """
    if frame_count is None or frame_count <= 1:
        return None
    hop_count = frame_count - 1
    after_first_frame = rate - frame_length
    hop_ms = after_first_frame * 1000 // (rate * hop_count)
    hop = hop_ms * rate // 1000
    if 0 < hop <= frame_length and after_first_frame // hop == hop_count:
        return hop
    return None


def _frames(clip: Clip, frame_length: int, hop: int) -> Iterator[tuple[Window, bool]]:
    """Each frame of a clip, and whether it is mere padding. Frames of silence follow the clip without end.

    A frame is mere padding if it runs past the clip's end, and has next to nothing that the one before it lacked.
    """
    pieces = clip.pieces(hop)
    overlap = max(frame_length - hop, 0)
    start = 0
    decoded = 0  # samples so far
    pending = np.zeros(0, np.float32)  # those from `start` on
    while True:
        end = start + frame_length
        while decoded < end:
            piece = next(pieces, None)
            if piece is None:
                break
            pending = np.append(pending, piece)
            decoded += len(piece)
        if not decoded:
            raise ArgumentError("the clip has no samples")

        samples = pending[:frame_length]
        is_padding = False
        if len(samples) < frame_length:
            unheard = decoded - start - overlap
            is_padding = start > 0 and unheard < NEGLIGIBLE_REMAINDER * clip.rate
            samples = np.pad(samples, (0, frame_length - len(samples)))
        yield Window(samples, min(start, decoded) / clip.rate, min(end, decoded) / clip.rate), is_padding
        pending = pending[hop:]
        start += hop


def _open_shape(port: Port) -> Shape:
    """An input's shape, with -1 for a number of frames that the model leaves free. A free first axis is a batch."""
    shape = list(port.shape)
    for axis in range(1, len(shape)):
        if port.pattern[axis] == -1 and shape[axis] == 1:
            shape[axis] = -1
            break
    return tuple(shape)


def _has_time_last(port: Port, features_shape: Shape) -> bool:
    """Whether an input is [feature, frame]: of its two axes over 1, only the first is as long as a row of features."""
    input_axes = squeezed(_open_shape(port))
    feature_axes = squeezed(features_shape)
    if len(input_axes) != 2 or not feature_axes:
        return False
    row_length = feature_axes[-1]
    return input_axes[0] == row_length and input_axes[1] != row_length


def _has_time_first(port: Port, features_shape: Shape) -> bool:
    """Whether an input is flat, or its last axes hold exactly one frame's features, or one row of them."""
    input_axes = squeezed(_open_shape(port))
    if len(input_axes) < 2:
        return True
    feature_axes = squeezed(features_shape)
    row_length = feature_axes[-1] if feature_axes else 1
    trailing_sizes = {prod(input_axes[axis:]) for axis in range(len(input_axes) + 1)}
    return prod(features_shape) in trailing_sizes or row_length in trailing_sizes


def _frames_in(port: Port, features_shape: Shape) -> int | None:
    """How many frames' features an input takes, or None for any number."""
    frame_size = prod(features_shape)
    input_size = prod(port.shape)
    if frame_size and (_has_time_first(port, features_shape) or _has_time_last(port, features_shape)):
        if -1 in _open_shape(port) and frame_size % input_size == 0:
            return None
        if input_size >= frame_size and input_size % frame_size == 0:
            return input_size // frame_size
    raise ArgumentError(
        f"input {port} is not made of frames of the front end's features, which are {list(features_shape)}"
    )

"""`Predictor`: from a picture, a sound or a text to a model's answer, as `flatlite run` gives it.

Both are thin layers over a `Job`. This one takes Python's objects in place of a command line, and gives a `Prediction`.
"""

import io
import os
import threading
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError, ArgumentTypeError
from flatlite.data.conversion import ConversionOptions, Numbers
from flatlite.data.pictures import Picture, picture_of
from flatlite.data.ports import Endpoint, Port
from flatlite.data.sources import Source, describe_inputs, errors_about, find_port
from flatlite.interpreter import Interpreter
from flatlite.predict.answers.answer import Question, settle_multipose_size
from flatlite.predict.inputs import (
    Given,
    as_documents,
    assign_sources,
    takes_text,
    with_arrays_as_pictures,
    with_pictures_decoded,
)
from flatlite.predict.job import Job
from flatlite.predict.labels import Labels, read_labels
from flatlite.predict.layouts import channels_of, is_shaped_for_pictures
from flatlite.predict.prediction import Prediction
from flatlite.predict.ranking import DEFAULT_TOP

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

FilePath = str | os.PathLike[str]

MAX_CHANNELS = 64  # of sound; more are surely samples along the wrong axis


class Predictor:
    """A model with its preprocessing and the decoding of its outputs.

    `model` is a path, or an `Interpreter`, which can have threads, custom ops and limits. Each keyword is the option of
    `flatlite run` with that name. Threads may share a predictor, and their calls run one at a time.
    """

    def __init__(
        self,
        model: FilePath | Interpreter,
        *,
        labels: FilePath | Sequence[str] | None = None,
        top: int | None = None,
        threshold: float | None = None,
        kind: str | None = None,
        pixels: str | None = None,
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        fit: str | None = None,
        rate: int | None = None,
        signature: str | None = None,
        precision: str | None = None,
    ) -> None:
        _require_count("top", top)
        _require_count("rate", rate)
        if not (threshold is None or isinstance(threshold, Real)):
            raise ArgumentTypeError(f"threshold takes a number, not {threshold!r}")
        question = Question.parse(kind, threshold, top)._replace(includes_classes=True)
        settings = ConversionOptions.parse(False, _as_option(mean), _as_option(std), rate, pixels, fit)

        if not isinstance(model, Interpreter):
            model = Interpreter(model, precision="float32" if precision is None else precision)
        elif precision is not None:
            raise ArgumentError("an Interpreter has its precision already: give precision= to it, or give a path")
        self.interpreter = model
        self._notes: list[str] = []  # about the model, and so part of every prediction
        endpoint = Endpoint(self.interpreter, signature, self._notes)
        endpoint.graph.require_ops()
        settle_multipose_size(endpoint)
        self._job = Job(endpoint, settings, _labels_from(labels), top or DEFAULT_TOP, question)
        self._lock = threading.Lock()

    def predict(self, *inputs: Any, sample_rate: int | None = None) -> Prediction:
        """Run the model from a fresh state. Give a value for each input in order, or one dict of them by name.

        A value is a file's path or its bytes, a PIL image, an array, or a text for a model that takes one.
        With `sample_rate`, an array is sound at that rate: [samples] or [samples, channels].
        """
        _require_count("sample_rate", sample_rate)
        endpoint = self._job.endpoint
        notes = list(self._notes)
        given: dict[Port, Given] = {}
        for port, value in _by_port(inputs, endpoint.inputs):
            given = self._with_input(given, port, value, sample_rate, notes)
        given = with_arrays_as_pictures(as_documents(given), endpoint, self._job.settings, even_if_they_fit=True)
        given = with_pictures_decoded(given)
        with self._lock:
            if endpoint.has_state():
                endpoint.graph.reset()
            result = self._job(given, notes)
        pictures = [value for _, value in given.values() if isinstance(value, Picture)]
        if not (result.answer or pictures):
            self._refuse_preprocessed(given)
        return Prediction(result.arrays, result.answer, pictures[0] if len(pictures) == 1 else None, notes)

    def _with_input(
        self, given: Mapping[Port, Given], port: Port, value: Any, sample_rate: int | None, notes: list[str]
    ) -> dict[Port, Given]:
        """`given`, and one more value. A file may fill several inputs, if it holds arrays with their names."""
        endpoint = self._job.endpoint
        if isinstance(value, Image.Image):
            with errors_about("the image"):
                return {**given, port: Given("the image", picture_of(value))}
        if isinstance(value, str) and (port.dtype == object or takes_text(endpoint)):
            return {**given, port: Given("the text", Numbers(np.array(value), is_text=True))}

        if isinstance(value, str | os.PathLike):
            source = Source(os.fsdecode(value))
        elif isinstance(value, bytes) and port.dtype != object:
            source = Source("the bytes", value)
        elif sample_rate:
            source = Source("the sound.wav", _as_wav(_as_array(value), sample_rate))
        else:
            is_written_out = isinstance(value, list | tuple | int | float)  # so its dtype is nobody's choice
            return {**given, port: Given("the array", Numbers(_as_array(value), is_text=is_written_out))}
        is_first_input = not given and port is endpoint.inputs[0]
        named_port = None if is_first_input else port  # only a file with no input named may fill several
        return assign_sources([(named_port, source)], endpoint.inputs, notes, given)

    def _refuse_preprocessed(self, given: Mapping[Port, Given]) -> None:
        """Refuse an array that is not pixels, for an input that takes colour pictures.

        No boxes are decoded for such an array, and the empty list would read as "nothing was found".
        """
        for port, (origin, value) in given.items():
            if isinstance(value, Numbers) and is_shaped_for_pictures(port) and channels_of(port) == 3:
                raise ArgumentError(
                    f"{origin} is not one picture: give its pixels from 0 to 255, as [height, width, 3]. "
                    "For a batch, or values that are preprocessed already, use `interpreter.run`"
                )

    def __getstate__(self) -> dict[str, Any]:
        raise ArgumentTypeError("a Predictor cannot be pickled: pickle its `interpreter`, or make one in each process")


def _by_port(inputs: Sequence[Any], ports: Sequence[Port]) -> list[tuple[Port, Any]]:
    """The arguments of `predict`, each with the input that it is for."""
    if len(inputs) == 1 and isinstance(inputs[0], Mapping):
        pairs = []
        for name, value in inputs[0].items():
            port = find_port(str(name), ports)
            if port is None:
                raise ArgumentError(f"there is no input {name!r}: {describe_inputs(ports)}")
            pairs.append((port, value))
        return pairs
    if len(inputs) > len(ports):
        raise ArgumentError(f"{len(inputs)} inputs were given, but {describe_inputs(ports)}")
    return list(zip(ports, inputs, strict=False))


def _as_array(value: "ArrayLike") -> Array:
    """A value as an array of numbers or of strings."""
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ArgumentError(f"the input is no array: {error}") from None
    if array.dtype == object and not all(isinstance(item, str | bytes) for item in array.flat):
        # OpenCV gives None for a frame that it cannot read.
        raise ArgumentTypeError(
            f"an input is a path, bytes, a PIL image, an array or a text, not {type(value).__name__}"
        )
    return array


def _as_wav(samples: Array, rate: int) -> bytes:
    """Sound as a file, so that it is mixed, resampled and cut into windows just as a file is."""
    if samples.dtype not in (np.float32, np.float64, np.int16, np.int32):
        raise ArgumentError(f"sound is floats from -1 to 1, or int16 or int32, not {samples.dtype}")
    has_channels_last = samples.ndim == 2 and 0 < samples.shape[1] <= min(len(samples), MAX_CHANNELS)
    if not (samples.ndim == 1 or has_channels_last):
        raise ArgumentError(f"sound has the shape [samples] or [samples, channels], not {list(samples.shape)}")
    try:
        import soundfile
    except (ImportError, OSError) as error:
        raise ArgumentError(f"sound needs pip install '.[audio]' in a clone of flatlite ({error})") from None
    file = io.BytesIO()
    soundfile.write(file, samples, rate, subtype="FLOAT" if samples.dtype.kind == "f" else "PCM_32", format="WAV")
    return file.getvalue()


def _labels_from(labels: FilePath | Sequence[str] | None) -> Labels | None:
    if labels is None:
        return None
    if isinstance(labels, str | os.PathLike):
        return read_labels(os.fsdecode(labels))
    if isinstance(labels, Mapping) or not len(labels) or not all(isinstance(name, str) for name in labels):
        raise ArgumentTypeError("labels takes a file's path, or a list with a name for each class")
    return Labels(list(labels), "the list of labels")


def _as_option(numbers: float | Sequence[float] | None) -> str | None:
    """One number or several, as they would be typed after --mean."""
    return None if numbers is None else ",".join(map(str, np.ravel(numbers).tolist()))


def _require_count(name: str, value: object) -> None:
    if not (value is None or (isinstance(value, Integral) and int(value) > 0)):
        raise ArgumentError(f"{name} takes a whole number from 1 up, not {value!r}")

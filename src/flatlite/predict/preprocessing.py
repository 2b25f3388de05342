"""Deciding how a model's pictures are preprocessed: the range of their pixels, and how they are fitted to its size.

Each decision has a reason. The first of these that tells is taken:

1. the user's options;
2. the model's metadata;
3. the marks of the tool that exported it (`exporters.py`);
4. the graph's first ops, such as a division by 255 (`graph_ranges.py`);
5. the input's quantisation (likewise);
6. the layout of a YOLO's output, which is the weakest mark, as other families could have it too.

If none tells the range, it is unknown, and pixels are refused. If none tells the fit, a picture is stretched, which
keeps all of it.
"""

from collections.abc import Iterator
from weakref import WeakKeyDictionary

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import UnknownRangeError
from flatlite.data.conversion import ConversionOptions, real_range
from flatlite.data.pixel_ranges import USUAL_RANGES, PixelRange
from flatlite.data.ports import Endpoint, Port
from flatlite.predict import graph_ranges
from flatlite.predict.exporters import Exporter, exporter_of
from flatlite.predict.fitting import Fit
from flatlite.predict.layouts import channels_of

MIN_SHARE_HELD = 0.75  # of a range, that must lie within a quantised input's
MIN_CODES_USED = 32  # of a quantised input's, that a range must spread over

PLAIN_FIT = Fit("stretch", padding=128)  # --fit pad adds grey, as a model may take black bars for a TV set

# For an input of plain integers, which can hold pixels in only one way.
AS_THEY_ARE = USUAL_RANGES["0..255"].because("the input takes whole numbers")
AS_SIGNED_BYTES = PixelRange((128,), (1,), "the input takes signed bytes")

# What each input's file tells, since a stream would otherwise search the graph for every frame.
_exporters: WeakKeyDictionary[Port, Exporter | None] = WeakKeyDictionary()
_ranges: WeakKeyDictionary[Port, PixelRange | None] = WeakKeyDictionary()


def fit_for(endpoint: Endpoint, port: Port, settings: ConversionOptions) -> Fit:
    """How a picture is fitted to this input."""
    exporter = _exporter(endpoint, port)
    usual = exporter.fit if exporter else PLAIN_FIT
    return usual._replace(method=settings.fit) if settings.fit else usual


def reason_for_fit(endpoint: Endpoint, port: Port) -> str:
    """Why `fit_for` gives what it does without --fit, as words to follow "because"."""
    exporter = _exporter(endpoint, port)
    return exporter.mark if exporter else "the file does not ask for another fit"


def range_for(endpoint: Endpoint, port: Port, settings: ConversionOptions) -> PixelRange | None:
    """The range that an input takes its pixels in, or None if nothing tells."""
    if settings.pixels:
        return USUAL_RANGES[settings.pixels].because("--pixels says so")
    if settings.mean or settings.std:
        stated = _range_in_metadata(port) if takes_real_values(port, settings) else None
        other = stated or USUAL_RANGES["0..255"]  # for the one of the two that may not be given
        return PixelRange(settings.mean or other.mean, settings.std or other.std, "--mean or --std says so")
    if not takes_real_values(port, settings):
        return AS_SIGNED_BYTES if port.dtype == np.int8 else AS_THEY_ARE
    if port not in _ranges:
        usable = (found for found in _evidence(endpoint, port) if found and can_hold(port, found))
        _ranges[port] = next(usable, None)
    return _ranges[port] or settings.found_range


def _evidence(endpoint: Endpoint, port: Port) -> Iterator[PixelRange | None]:
    """What each kind of evidence in the file says, the strongest first."""
    yield _range_in_metadata(port)
    exporter = _exporter(endpoint, port)
    by_exporter = USUAL_RANGES[exporter.pixels].because(exporter.mark) if exporter and exporter.pixels else None
    if exporter and exporter.is_certain:
        yield by_exporter
    subgraph = endpoint.graph.subgraph
    yield graph_ranges.range_by_first_ops(subgraph, port)
    if quantised := graph_ranges.quantised_input(subgraph, port):
        calibrated = graph_ranges.range_by_quantisation(quantised)
        yield calibrated if calibrated and calibrated.suits(channels_of(port)) else None
    else:
        yield by_exporter


def _range_in_metadata(port: Port) -> PixelRange | None:
    """The normalisation in an input's metadata, if it has one that makes sense."""
    mean = port.about.mean
    std = port.about.std
    stated = PixelRange(mean or (0,), std or (1,), "the model's metadata says so")
    makes_sense = np.isfinite([*mean, *std]).all() and 0 not in std and stated.suits(max(len(mean), len(std)))
    return stated if (mean or std) and makes_sense else None


def _exporter(endpoint: Endpoint, port: Port) -> Exporter | None:
    if port not in _exporters:
        _exporters[port] = exporter_of(endpoint, port)
    return _exporters[port]


def takes_real_values(port: Port, settings: ConversionOptions) -> bool:
    """Whether an input is given real values, and not plain integers or its quantised codes."""
    return port.dtype.kind in "fc" or (port.scale is not None and not settings.raw)


def can_hold(port: Port, pixel_range: PixelRange) -> bool:
    """Whether a picture in this range would survive an input's quantisation, and be neither clipped nor flattened.

    Metadata that fails this was written for another form of the model, or means that bytes go in as they are.
    """
    if port.scale is None:
        return True
    black, white = pixel_range.ends
    low, high = real_range(port)
    held = min(white, high) - max(black, low)
    return bool(held >= MIN_SHARE_HELD * (white - black) and held >= MIN_CODES_USED * port.scale.min())


def candidate_ranges(port: Port) -> list[PixelRange]:
    """The ranges to try on an input whose own is unknown. For one that is quantised to bytes, its ends come first."""
    candidates = [usual for usual in USUAL_RANGES.values() if usual.suits(channels_of(port)) and can_hold(port, usual)]
    if port.scale is not None and (port.dtype.itemsize == 1 or not candidates):
        ends = PixelRange.between(*map(float, real_range(port)))
        if ends.name is None:
            candidates.insert(0, ends)
    return candidates or [USUAL_RANGES["0..1"]]


def why_unknown(endpoint: Endpoint, port: Port) -> str:
    """Why nothing tells an input's range, as words to follow "because"."""
    if port.about.mean or port.about.std:
        return "the mean and std in the model's metadata cannot be used"
    if quantised := graph_ranges.quantised_input(endpoint.graph.subgraph, port):
        low, high = graph_ranges.quantised_ends(quantised)
        return f"the input is quantised to {low:.4g}..{high:.4g}, which does not point to one range"
    return "the file has no normalisation in its metadata or its first ops, and no exporter's marks"


def normalized(
    pixels: Array, port: Port, endpoint: Endpoint, settings: ConversionOptions, notes: list[str], channel_axis: int = -1
) -> Array:
    """Pixels of 0 to 255 in the range that an input takes. Raises UnknownRangeError if nothing tells which that is."""
    pixel_range = range_for(endpoint, port, settings)
    if pixel_range is None and settings.may_assume:
        pixel_range = candidate_ranges(port)[0].because("the file does not tell, and any range will do here")
    if pixel_range is None:
        raise UnknownRangeError(
            f"the model does not say what range of pixels input {port.name!r} takes, and a wrong one gives wrong "
            "answers: give --pixels (in Python, pixels=), or --mean and --std",
            port.index,
        )
    if pixel_range is not AS_THEY_ARE:
        notes.append(f"{port.name}: pixels as {pixel_range}, because {pixel_range.reason}")
    if takes_real_values(port, settings):
        return pixel_range.apply(pixels, channel_axis)

    values = pixel_range.apply(np.rint(pixels.astype(np.float32)), channel_axis)
    with np.errstate(invalid="ignore"):
        integers = values.astype(port.dtype)
    return integers if (integers == values).all() else values  # which the conversion to its type then refuses

"""Sound: spectrograms, cepstral coefficients, and the bytes of WAV files."""

import io
import wave

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import OpError
from flatlite.ops.contract import Formula, Prepared, Spec, require
from flatlite.ops.custom.audio_spectrogram import audio_spectrogram
from flatlite.ops.custom.mfcc import mfcc
from flatlite.ops.decomposition import Decomposition
from flatlite.ops.geometry.indexing import require_integers, require_single
from flatlite.ops.graph import Context, Node
from flatlite.ops.numerics.quantization import round_half_away
from flatlite.ops.registry import foreign_op

FULL_SCALE = 2**15


def _as_custom(name: str, prepared: Prepared, *inputs: Spec) -> Prepared:
    """Under the name of LiteRT's custom op, it has that one's native code."""
    node = Node(0, name, {}, inputs, tuple(prepared.outputs), prepared.op)
    return prepared._replace(op=Decomposition(inputs, node.outputs, (node,)))


@foreign_op("FlexAudioSpectrogram", types="float32")
def spectrogram(audio: Spec, *, window_size: int, stride: int, magnitude_squared: bool = False) -> Prepared:
    prepared = audio_spectrogram(audio, window_size=window_size, stride=stride, magnitude_squared=magnitude_squared)
    return _as_custom("AudioSpectrogram", prepared, audio)


@foreign_op("FlexMfcc", types="float32")
def cepstral_coefficients(
    power: Spec,
    sample_rate: Spec,
    *,
    context: Context,
    upper_frequency_limit: float = 4000,
    lower_frequency_limit: float = 20,
    filterbank_channel_count: int = 40,
    dct_coefficient_count: int = 13,
) -> Prepared:
    limits = lower_frequency_limit, upper_frequency_limit
    require(np.isfinite(limits).all(), f"its limits of frequency are {limits}, expected finite numbers")
    prepared = mfcc(
        power,
        sample_rate,
        context=context,
        upper_frequency_limit=upper_frequency_limit,
        lower_frequency_limit=lower_frequency_limit,
        filterbank_channel_count=filterbank_channel_count,
        dct_coefficient_count=dct_coefficient_count,
    )
    return _as_custom("Mfcc", prepared, power, sample_rate)


@foreign_op("FlexDecodeWav", types="string")
def decode_wav(contents: Spec, *, context: Context, desired_channels: int = -1, desired_samples: int = -1) -> Prepared:
    """Silence makes up for missing samples, and the last channel for missing ones."""
    require_single(contents, "contents")
    desired = desired_samples, desired_channels
    require(min(desired) >= -1, f"it wants {desired_samples} samples of {desired_channels} channels")

    def run(contents: Array) -> tuple[Array, np.int32]:
        codes, rate = _read_wav(contents.item())
        samples, channels = shape = np.where(np.less(desired, 0), codes.shape, desired).tolist()
        context.check_size(Spec(shape), "its sound")
        audio, codes = np.zeros(shape, np.float32), codes[:samples, :channels]
        audio[: len(codes), : codes.shape[1]], audio[: len(codes), codes.shape[1] :] = codes, codes[:, -1:]
        return audio / FULL_SCALE, np.int32(rate)

    return Prepared(Formula(run), [Spec([max(n, 0) for n in desired]), Spec((), np.int32)], dynamic=-1 in desired)


def _read_wav(contents: bytes) -> tuple[Array, int]:
    try:
        with wave.open(io.BytesIO(contents)) as file:
            channels, width, rate, samples, *_ = file.getparams()
            data = file.readframes(samples)
    except (wave.Error, EOFError, RuntimeError) as error:
        raise OpError(f"its input is not a WAV file of 16-bit PCM: {str(error) or 'it is cut short'}") from None
    require(width == 2, f"its WAV file has {8 * width}-bit samples, but TensorFlow reads only 16-bit PCM")
    require(len(data) == 2 * samples * channels, f"its WAV file ends before its {samples} samples do")
    require(0 < rate < 2**31, f"its WAV file has the sample rate {rate}")
    return np.frombuffer(data, np.int16).reshape(samples, channels), rate


@foreign_op("FlexEncodeWav", types="float32")
def encode_wav(audio: Spec, sample_rate: Spec) -> Prepared:
    require(audio.ndim == 2 and 0 < audio.shape[1] < 2**15, f"its input is {audio}, expected [samples, channels]")
    require_integers(sample_rate, "sample rate", ())

    def run(audio: Array, sample_rate: Array) -> Array:
        require(0 < sample_rate.item() * audio.shape[1] < 2**31, f"a WAV file cannot have the rate {sample_rate}")
        codes = np.clip(round_half_away(audio * FULL_SCALE), -FULL_SCALE, FULL_SCALE - 1).astype(np.int16)
        with wave.open(contents := io.BytesIO(), "wb") as file:
            file.setparams((audio.shape[1], 2, sample_rate.item(), len(audio), "NONE", ""))
            file.writeframes(codes.tobytes())
        return np.array(contents.getvalue(), object)

    return Prepared(Formula(run), [Spec((), object, stored_type="STRING")])

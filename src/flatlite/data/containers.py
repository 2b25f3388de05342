"""Reading an untrusted container, such as MP4 or Matroska, with FFmpeg through PyAV.

FFmpeg is given the bytes and never a name. It may use only the demuxers in FORMATS, none of which is a playlist, and no
protocol. So a file cannot make it open another file or a connection.

FFmpeg plays what it can of a damaged file, and takes a cut for the end. `Container.decode` refuses both.
"""

import io
import struct
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace
from typing import IO, Any

from flatlite.base.errors import ArgumentError
from flatlite.data.buffering import Lookahead

try:
    import av as av  # for the other modules too, so that its absence has one message
    import av.logging
except ImportError as error:
    raise ArgumentError(f"video and M4A need pip install '.[video]' in a clone of flatlite ({error})") from None

FORMATS = "mov,matroska,avi,mpegts,mpeg,mpegvideo,flv,asf,ogg,yuv4mpegpipe,ivf,h264,hevc,aac"
MAX_PIXELS = 2**27  # in a frame
OPTIONS = {"format_whitelist": FORMATS, "protocol_whitelist": "none", "max_pixels": str(MAX_PIXELS)}
# FFmpeg would otherwise study up to five seconds of a live stream before it gave a frame.
PIPE_OPTIONS = {"analyzeduration": "200000", "fpsprobesize": "0"}
DECODER_OPTIONS = {"err_detect": "explode", "max_pixels": str(MAX_PIXELS)}
UNKNOWN_RIFF_SIZE = 2**32 - 1  # in an AVI that was written to a pipe
TS_PACKET_SIZES = (188, 192, 204)


@contextmanager
def open_container(stream: Lookahead) -> Iterator["Container"]:
    """Open a file, or a pipe as its data arrives. An MP4 whose index comes last has to arrive in full."""
    with ExitStack() as stack:
        start = stream.peek(0, 8)
        if stream.is_seekable() or _has_index_last(stream):
            container = Container(stack.enter_context(stream.as_file()), start)
        else:
            container = Container(stream, start)
        stack.callback(container.av.close)
        yield container


class Container:
    """An open container, whose tracks are in `av.streams`."""

    def __init__(self, source: IO[bytes] | Lookahead, start: bytes) -> None:
        self._source = source
        self._start = start  # the first bytes
        self._interruption: BaseException | None = None
        self._complaints: list[str] = []

        file: Any = source
        options = dict(OPTIONS)
        if isinstance(source, Lookahead):
            reads = self._pipe_reads(source)
            next(reads)
            file = SimpleNamespace(read=reads.send)
            options |= PIPE_OPTIONS
        try:
            with self._demuxing():
                self.av = av.open(file, "r", options=options, metadata_errors="replace")
        except (av.FFmpegError, OSError):  # the latter is a seek to where no file reaches
            raise ArgumentError(
                "it cannot be decoded: it is damaged or cut short, or is in no format such as MP4, Matroska or AVI"
            ) from None

    def decode(self, track: Any) -> Iterator[Any]:
        """The frames of a video or sound track. Damage is refused after the frames that came before it."""
        if track.codec_context is None:
            raise ArgumentError("it cannot be decoded: PyAV has no decoder for its codec")
        track.codec_context.options = dict(DECODER_OPTIONS)
        for frame in self._frames(track):
            if frame.is_corrupt:
                raise _damaged("a frame has errors")
            yield frame

    def _frames(self, track: Any) -> Iterator[Any]:
        """Decode each packet, and then drain the decoder, which holds some frames back to reorder them."""
        failure = None
        has_started = False
        try:
            for packet in self._packets(track):
                has_started |= packet.is_keyframe
                try:
                    yield from track.decode(packet)
                except av.InvalidDataError:
                    if has_started:  # a broadcast is joined between key frames, and cannot be decoded until the next
                        raise
        except (av.FFmpegError, OSError) as error:
            failure = _damaged(error.strerror)
        except ArgumentError as error:
            failure = error
        try:
            yield from track.decode(None)
        except av.FFmpegError as error:
            failure = failure or _damaged(error.strerror)
        if failure:
            raise failure

    def _packets(self, track: Any) -> Iterator[Any]:
        """The packets of a track, all of them whole."""
        packets = self.av.demux()
        early_complaints = len(self._complaints)  # from reading ahead: they are about packets that are yet to come
        count = 0
        end = 0
        last_was_partial = False  # of any track
        while True:
            with self._demuxing():
                packet = next(packets)
            has_ended = not packet.size and packet.dts is None and packet.pos is None  # as PyAV marks the end
            if has_ended or len(self._complaints) > early_complaints:
                break
            last_was_partial = packet.is_corrupt
            if packet.stream_index != track.index:
                continue
            if packet.is_corrupt:
                raise _damaged("a frame is incomplete")
            count += 1
            if packet.size:  # an empty one would tell the decoder that the track has ended
                end = (packet.pos or 0) + packet.size
                yield packet
        if self._complaints:
            raise _damaged(self._complaints[0])
        if last_was_partial or self._is_cut(track, count, end):
            raise _damaged("it ends too early")

    def _is_cut(self, track: Any, packet_count: int, last_packet_end: int) -> bool:
        """Whether the container's own structure shows that its end is missing, once it has all been read."""
        size = self._source.position if isinstance(self._source, Lookahead) else self._source.seek(0, io.SEEK_END)
        match self.av.format.name.partition(",")[0]:
            case "mov":
                return packet_count < len(track.index_entries)
            case "avi":
                stated_size = int.from_bytes(self._start[4:], "little")
                return size < stated_size < UNKNOWN_RIFF_SIZE
            case "mpegts":
                return all(size % packet_size for packet_size in TS_PACKET_SIZES)
            case "yuv4mpegpipe":
                return size > last_packet_end
        return False

    @contextmanager
    def _demuxing(self) -> Iterator[None]:
        """Collect what a call to the demuxer does not raise: an interruption, and damage that Matroska's only logs."""
        level = av.logging.get_level()
        av.logging.set_level(av.logging.ERROR)
        av.logging.set_skip_repeated(False)
        try:
            with av.logging.Capture(local=False) as log:
                yield
        finally:
            av.logging.set_level(level)
            if self._interruption:
                raise self._interruption
        self._complaints += [message.strip() for _, name, message in log if name.startswith("matroska")]

    def _pipe_reads(self, pipe: Lookahead) -> Generator[bytes, int]:
        """A generator that is sent each size that FFmpeg wants to read, and gives the bytes.

        PyAV drops a KeyboardInterrupt in a callback. A function could get one before it had entered its `try`,
        but a generator resumes within it.
        """
        data = b""
        try:
            while True:
                data = pipe.read((yield data))
        except GeneratorExit:
            raise
        except BaseException as interruption:
            self._interruption = interruption
        while True:
            yield b""


def _damaged(reason: str | None) -> ArgumentError:
    return ArgumentError(f"it is damaged or cut short ({reason})")


def _has_index_last(stream: Lookahead) -> bool:
    """Whether a stream is an MP4 whose samples come before the index that is needed to read them."""
    position = 0
    with suppress(struct.error):  # the stream has ended
        while True:
            size, box = struct.unpack(">I4s", stream.peek(position, 8))
            if box not in (b"ftyp", b"free", b"skip", b"wide", b"uuid") or size < 8:
                return bool(box == b"mdat")
            position += size
    return False

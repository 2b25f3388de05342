"""Where the pictures of --draw and --mask go."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from flatlite.base.errors import ArgumentError
from flatlite.base.files import atomic_output
from flatlite.data.sources import files_in, format_of
from flatlite.predict.job import Result

if TYPE_CHECKING:
    from flatlite.tools.run.film import Film

SUFFIXES = {"--draw": (".png", ".jpg", ".jpeg", ".webp"), "--mask": (".png",)}
VIDEO_SUFFIX = ".mp4"
FRAME_SUFFIX = ".ppm"  # a drawn frame reaches the video's encoder uncompressed


class Album:
    """Names and saves the pictures that --draw and --mask make.

    For one run, each option names a file. For many, each names a folder, which is laid out as the inputs are.
    For a stream, --draw may name a video instead.
    """

    def __init__(self, places: Mapping[str, str | None], inputs: Iterable[str], is_many: bool, is_stream: bool) -> None:
        """`places` has the value of each option, or None. `inputs` are the command's INPUTs, without NAME=."""
        self._places = {option: place for option, place in places.items() if place is not None}
        self._is_many = is_many
        self._is_stream = is_stream
        self._film: Film | None = None
        self.suffixes = {option: self._suffix(option, place) for option, place in self._places.items()}

        input_paths: list[str] = []
        if self._places:
            for text in inputs:
                input_paths.extend(filter(os.path.isfile, files_in(text)))
        may_be_pictures = [path for path in input_paths if format_of(path) in ("picture", "video", None)]
        self._inputs = set(map(os.path.realpath, input_paths))
        self._names = _unique_names(may_be_pictures)

    def targets(self) -> Iterator[tuple[str, str]]:
        """Each file that may be written, after the option that asks for it."""
        origins = list(self._names) or [""]  # a picture from a pipe has no path
        for option in self._places:
            for origin in origins:
                yield option, str(self._target(option, origin))

    @contextmanager
    def filming(self) -> Iterator[None]:
        """Keep the video open during the block, if --draw names one."""
        if not self._is_video("--draw"):
            yield
            return

        from flatlite.tools.run.film import open_film

        with open_film(self._places["--draw"]) as self._film:
            yield

    def save(self, result: Result) -> None:
        """Write the pictures that were made for a result."""
        for option, content in result.files.items():
            if self._film and self._is_video(option):
                self._film.add(content, result.moment)
                continue
            target = self._target(option, result.picture, result.moment.number if result.moment else None)
            if self._is_many:
                target.parent.mkdir(parents=True, exist_ok=True)
            with atomic_output(str(target), binary=True) as file:
                file.write(content)

    def _is_video(self, option: str) -> bool:
        return self.suffixes.get(option) == FRAME_SUFFIX

    def _suffix(self, option: str, place: str) -> str:
        """The suffix of an option's pictures. Refuses a file where a folder is needed, and an unknown format."""
        suffix = os.path.splitext(place)[1].lower()
        if format_of(place) == "video" and not os.path.isdir(place):
            if (option, suffix, self._is_stream) != ("--draw", VIDEO_SUFFIX, True):
                raise ArgumentError(f"{option} {place}: a video is written only by --stream --draw NAME{VIDEO_SUFFIX}")
            return FRAME_SUFFIX
        if self._is_many:
            names_a_file = suffix in SUFFIXES["--draw"] or os.path.exists(place)
            if names_a_file and not os.path.isdir(place):
                video = f" or an {VIDEO_SUFFIX} file" if self._is_stream and option == "--draw" else ""
                raise ArgumentError(f"{option} {place}: there is a picture for each input, so name a folder{video}")
            return ".png"
        if suffix not in SUFFIXES[option]:
            raise ArgumentError(f"{option} {place}: the name must end in {' or '.join(SUFFIXES[option])}")
        return suffix

    def _target(self, option: str, origin: str, frame: int | None = None) -> Path:
        """The path of an option's picture for the input `origin`, or for one of its frames."""
        place = Path(self._places[option])
        if not self._is_many or self._is_video(option):
            return place
        target = place / self._names.get(origin, "picture.png")
        if frame is not None:
            target = target.with_suffix(".frames") / f"{frame:06}.png"
            if os.path.realpath(target) in self._inputs:  # the number of frames is not known beforehand
                raise ArgumentError(f"{option} would write over {target}, which is an input: name another place")
        if not Path(os.path.realpath(target)).is_relative_to(os.path.realpath(place)):
            raise ArgumentError(f"{option}: {target} is a link that leads out of {place}")
        return target


def _unique_names(origins: list[str]) -> dict[str, Path]:
    """A distinct .png path for each input, relative to the folder that the inputs share.

    Names must differ in more than the case of their letters, which some file systems ignore.
    """
    if not origins:
        return {}
    absolute = {origin: Path(os.path.abspath(origin)) for origin in origins}
    root = os.path.commonpath([path.parent for path in absolute.values()])
    relative = {origin: path.relative_to(root) for origin, path in absolute.items()}

    taken: set[str] = set()
    for path in relative.values():
        taken.update(str(folder).casefold() for folder in path.parents)

    names = {}
    # The inputs that are .png files choose first, so that they keep their own names.
    for origin in sorted(relative, key=lambda origin: relative[origin].suffix != ".png"):
        name = next(name for name in _candidate_names(relative[origin]) if name.casefold() not in taken)
        names[origin] = Path(name)
        taken.add(name.casefold())
    return names


def _candidate_names(path: Path) -> Iterator[str]:
    """Endless names for an input's picture. For cat.jpg: cat.png, cat.jpg.png, cat.jpg-2.png, and so on."""
    yield f"{path.with_suffix('')}.png"
    yield f"{path}.png"
    for number in count(2):
        yield f"{path}-{number}.png"

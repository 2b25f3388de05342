"""Where the pictures of --draw and --mask go."""

import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import count
from pathlib import Path

from flatlite.base.errors import ArgumentError
from flatlite.base.files import atomic_output
from flatlite.data.sources import files_in, format_of

SUFFIXES = {"--draw": (".png", ".jpg", ".jpeg", ".webp"), "--mask": (".png",)}


class Album:
    """Names and saves the pictures that --draw and --mask make.

    For one run, each option names a file. For many, each names a folder, which is laid out as the inputs are.
    """

    def __init__(self, places: Mapping[str, str | None], inputs: Iterable[str], is_many: bool) -> None:
        """`places` has the value of each option, or None. `inputs` are the command's INPUTs, without NAME=."""
        self._places = {option: place for option, place in places.items() if place is not None}
        self._is_many = is_many
        self.suffixes = {option: self._suffix(option, place) for option, place in self._places.items()}

        input_paths: list[str] = []
        if self._places:
            for text in inputs:
                input_paths.extend(filter(os.path.isfile, files_in(text)))
        may_be_pictures = [path for path in input_paths if format_of(path) in ("picture", None)]
        self._names = _unique_names(may_be_pictures)

    def targets(self) -> Iterator[tuple[str, str]]:
        """Each file that may be written, after the option that asks for it."""
        origins = list(self._names) or [""]  # a picture from a pipe has no path
        for option in self._places:
            for origin in origins:
                yield option, str(self._target(option, origin))

    def save(self, origin: str, files: Mapping[str, bytes]) -> None:
        """Write the pictures that were made from the input `origin`. `files` has their content, by option."""
        for option, content in files.items():
            target = self._target(option, origin)
            if self._is_many:
                target.parent.mkdir(parents=True, exist_ok=True)
            with atomic_output(str(target), binary=True) as file:
                file.write(content)

    def _suffix(self, option: str, place: str) -> str:
        """The suffix of an option's pictures. Refuses a file where a folder is needed, and an unknown format."""
        suffix = os.path.splitext(place)[1].lower()
        if self._is_many:
            names_a_file = suffix in SUFFIXES["--draw"] or os.path.exists(place)
            if names_a_file and not os.path.isdir(place):
                raise ArgumentError(f"{option} {place}: there is a picture for each input, so name a folder")
            return ".png"
        if suffix not in SUFFIXES[option]:
            raise ArgumentError(f"{option} {place}: the name must end in {' or '.join(SUFFIXES[option])}")
        return suffix

    def _target(self, option: str, origin: str) -> Path:
        """The path of an option's picture for the input `origin`."""
        place = Path(self._places[option])
        if not self._is_many:
            return place
        target = place / self._names.get(origin, "picture.png")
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

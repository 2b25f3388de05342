"""Where the pictures of --draw and --mask go."""

import os
from collections.abc import Iterable, Mapping
from itertools import chain, count
from pathlib import Path

from flatlite.base.errors import ArgumentError
from flatlite.tools.io.sources import files_in, format_of
from flatlite.tools.io.writing import whole_file

SUFFIXES = {"--draw": (".png", ".jpg", ".jpeg", ".webp"), "--mask": (".png",)}


class Album:
    """A file for each option or, for many runs, a folder that is laid out as the inputs are."""

    def __init__(self, places: Mapping[str, str | None], inputs: Iterable[str], is_many: bool) -> None:
        self._places = {option: place for option, place in places.items() if place is not None}
        self._is_many = is_many
        self.suffixes = {option: self._suffix(option, place) for option, place in self._places.items()}
        paths = [path for text in inputs for path in files_in(text) if os.path.isfile(path)] if self._places else []
        self._names = _unique_names([path for path in paths if format_of(path) in ("picture", None)])
        taken = dict.fromkeys(map(os.path.realpath, paths), "an input")
        for option in self._places:
            for target in {self._target(option, origin) for origin in self._names or [""]}:
                if (owner := taken.setdefault(os.path.realpath(target), f"that of {option}")) != f"that of {option}":
                    raise ArgumentError(f"{option} would write over {target}, which is {owner}: name another place")

    def save(self, origin: str, files: Mapping[str, bytes]) -> None:
        for option, content in files.items():
            target = self._target(option, origin)
            if self._is_many:
                target.parent.mkdir(parents=True, exist_ok=True)
            with whole_file(str(target), binary=True) as file:
                file.write(content)

    def _suffix(self, option: str, place: str) -> str:
        suffix = os.path.splitext(place)[1].lower()
        if not self._is_many and suffix not in SUFFIXES[option]:
            raise ArgumentError(f"{option} {place}: the name must end in {' or '.join(SUFFIXES[option])}")
        if self._is_many and not os.path.isdir(place) and (suffix in SUFFIXES["--draw"] or os.path.exists(place)):
            raise ArgumentError(f"{option} {place}: there is a picture for each input, so name a folder")
        return ".png" if self._is_many else suffix

    def _target(self, option: str, origin: str) -> Path:
        place = Path(self._places[option])
        if not self._is_many:
            return place
        target = place / self._names.get(origin, "picture.png")
        if not Path(os.path.realpath(target)).is_relative_to(os.path.realpath(place)):
            raise ArgumentError(f"{option}: {target} is a link that leads out of {place}")
        return target


def _unique_names(paths: list[str]) -> dict[str, Path]:
    """Under the folder that they share. Some file systems ignore the case of letters."""
    whole = {path: Path(os.path.abspath(path)) for path in paths}
    root = os.path.commonpath([path.parent for path in whole.values()]) if paths else ""
    relative = {origin: path.relative_to(root) for origin, path in whole.items()}
    names, taken = {}, {str(folder).casefold() for path in relative.values() for folder in path.parents}
    for origin, path in sorted(relative.items(), key=lambda pair: pair[1].suffix != ".png"):
        stems = chain([path.with_suffix(""), path], (f"{path}-{number}" for number in count(2)))
        names[origin] = next(Path(f"{stem}.png") for stem in stems if f"{stem}.png".casefold() not in taken)
        taken.add(str(names[origin]).casefold())
    return names

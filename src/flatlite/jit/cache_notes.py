"""Notes for the user on why the disk cache is ignored or saves nothing, each with its cause and its fix.

The cache itself fails silently, since it is only a shortcut. The commands `--version` and `inspect` ask here.
"""

import os
from contextlib import suppress

import llvmlite

from flatlite.base.errors import ArgumentError
from flatlite.jit import cache_origins, disk_cache
from flatlite.jit.cache_origins import Origin
from flatlite.jit.host import chosen_target, runnable_targets
from flatlite.jit.library import is_this_build
from flatlite.jit.targets import MACHINE

SAMPLE_SIZE = 1000  # entries whose owner and mode are checked. A copy or a change of user affects them all alike
MIN_USEFUL_BYTES = 1024  # a cache with a lower bound has no room for a model's kernels
MAX_NAMED = 3  # of the targets or versions in one note


def cache_notes() -> list[str]:
    """What keeps this process from using or filling the cache. A healthy or empty cache gives no note.

    Generated code must be usable, since the notes depend on the CPU's target.
    """
    directory = disk_cache.folder()
    if directory is None:
        return ["there is no compile cache, since this user has no home folder: set FLATLITE_CACHE_DIR to keep one"]
    subject = f"the compile cache in {directory}"
    try:
        names = [name for name in os.listdir(directory) if name.endswith(disk_cache.SUFFIX)]
    except FileNotFoundError:
        names = []
    except OSError as error:
        return [
            f"{subject} is ignored, since it cannot be opened ({error.strerror}): "
            "set FLATLITE_CACHE_DIR to a folder of this user's, or give this one to the user (chown -R)"
        ]
    markers = [os.path.join(directory, name) for name in names if name.startswith(disk_cache.MARKER_PREFIX)]
    sample = [os.path.join(directory, name) for name in names[:SAMPLE_SIZE]]
    problems = [_unsafe_entries([*markers, *sample]) or _foreign_code(markers), _cannot_save(directory)]
    return [f"{subject} {problem}" for problem in problems if problem]


def _unsafe_entries(paths: list[str]) -> str | None:
    """Why some of these entries are refused as unsafe to run, or None if none is."""
    for path in paths:
        try:
            status = os.stat(path)
        except OSError:  # it may just have been evicted
            continue
        if disk_cache.is_private(status):
            continue
        user = os.geteuid()
        if status.st_uid != user:
            return (
                f"has entries that are ignored, since they belong to user {status.st_uid} and this is user {user}: "
                f"fill it as this user, or hand it over if you trust it (chown -R {user})"
            )
        return (
            "has entries that are ignored, since other users may write them: "
            "delete them, or make them private if you trust them (chmod -R go-w)"
        )
    return None


def _foreign_code(markers: list[str]) -> str | None:
    """Why none of the cache's kernels suits this process, or None if some do or it has none."""
    origins = list(filter(None, map(cache_origins.read, markers)))
    if not origins:
        return None
    of_this_build = list(filter(is_this_build, origins))
    if of_this_build:
        return _other_target(of_this_build)

    refill = "run your models once with this installation to fill it again"
    machines = {origin.machine for origin in origins}
    if MACHINE not in machines:
        return f"is ignored, since its code is for {_listed(machines)} and this CPU is {MACHINE}: {refill}"
    versions = {origin.llvmlite for origin in origins}
    if llvmlite.__version__ not in versions:
        return f"is ignored, since llvmlite {_listed(versions)} made it and this is {llvmlite.__version__}: {refill}"
    return f"is ignored, since another build of flatlite or llvmlite made it: {refill}"


def _other_target(origins: list[Origin]) -> str | None:
    """Why none of these origins has the target in use, or None if one has it, in a precision that this CPU can run."""
    target = chosen_target()
    precisions = {"float32", chosen_target("bfloat16").precision}
    if any(origin.target == target.name and origin.precision in precisions for origin in origins):
        return None
    cached = {
        origin.target if origin.precision == "float32" else f"{origin.target} in {origin.precision}"
        for origin in origins
    }
    fix = f"fill it on a CPU like this one, or with FLATLITE_TARGET={target.name}"
    for runnable in runnable_targets():
        if runnable.name in cached:
            fix = f"set FLATLITE_TARGET={runnable.name} to use it, or run your models once to add this target"
            break
    return f"is ignored, since its code is for the target {_listed(cached)} and this is {target.name}: {fix}"


def _cannot_save(directory: str) -> str | None:
    """Why nothing can be added to the cache, or None if it can."""
    try:
        bound = disk_cache.max_bytes()
    except ArgumentError as error:
        return f"saves nothing, since {error}"
    if bound < MIN_USEFUL_BYTES:
        return f"saves nothing, since FLATLITE_CACHE_BYTES is {bound}: unset that, or raise it"

    # Only a real write shows all of permissions, ACLs, read-only mounts and full disks.
    probe = os.path.join(directory, f".flatlite-{os.urandom(8).hex()}.probe")
    try:
        os.makedirs(directory, 0o700, exist_ok=True)
        with open(probe, "xb") as file:
            file.write(bytes(MIN_USEFUL_BYTES))
    except OSError as error:
        return (
            f"cannot be written ({error.strerror}), so any model that it lacks is compiled at each start: "
            "fill it beforehand, or set FLATLITE_CACHE_DIR to a writable folder"
        )
    finally:
        with suppress(OSError):
            os.unlink(probe)
    return None


def _listed(words: set[str]) -> str:
    """The first few of some alternatives, as "a or b"."""
    named = sorted(words)[:MAX_NAMED]
    if len(words) > MAX_NAMED:
        named.append("others")
    return " or ".join(named)

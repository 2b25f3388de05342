"""Mapping a function over items on Ray, in order and in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from itertools import cycle, islice
from typing import Any, TypeVar
from unittest import mock

from flatlite.base.errors import ArgumentError
from flatlite.base.integers import ceil_div

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_CHUNK = 16  # items in one call
CHUNKS_AHEAD = 2  # in flight for each actor, so that none waits for its next
LOCAL_STORE_BYTES = 256 * 2**20  # the object store of a local cluster


class Actor:
    """A Ray worker that holds its own copy of the function, and so loads the model only once."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def map(self, items: Sequence[Any]) -> list[Any]:
        return list(map(self._function, items))


def map_on_ray(
    function: Callable[[Item], Result], items: Iterable[Item], count: int, address: str
) -> Generator[Result, None, None]:
    """Yield `function(item)` for each of the `count` items, in order, computed by an actor on each free CPU.

    Items go out in chunks, to the actors in rotation, and only a few chunks are in flight. `address` is that of a
    cluster, or "local" to start one. Ray is shut down when the generator ends or is closed.
    """
    ray = connect(address)
    try:
        free_cpus = int(ray.available_resources().get("CPU", 1))
        actor_count = max(1, min(count, free_cpus))
        chunk_size = min(MAX_CHUNK, ceil_div(count, actor_count))
        stored_function = ray.put(function)
        actors = cycle([ray.remote(num_cpus=1)(Actor).remote(stored_function) for _ in range(actor_count)])
        pending: deque[Any] = deque()
        remaining = iter(items)
        while chunk := list(islice(remaining, chunk_size)):
            pending.append(next(actors).map.remote(chunk))
            if len(pending) >= CHUNKS_AHEAD * actor_count:
                yield from ray.get(pending.popleft())
        while pending:
            yield from ray.get(pending.popleft())
    except (ray.exceptions.RayError, TypeError) as error:  # TypeError: an op or a delegate cannot be pickled
        raise ArgumentError(f"the job failed on Ray: {str(error).strip().splitlines()[-1]}") from error
    finally:
        ray.shutdown()


def connect(address: str) -> Any:
    """Import Ray, join or start a cluster, and return the module. A local cluster speaks on loopback alone."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if address == "local":
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on any system; Ray reads it when it is imported
    try:
        import ray
    except ImportError as error:
        raise ArgumentError(f"--ray needs pip install '.[ray]' in a clone of flatlite ({error})") from None
    quietly: dict[str, Any] = {"logging_level": "ERROR", "log_to_driver": False}
    try:
        if address != "local":
            ray.init(address, **quietly)
            return ray
        # Even with no dashboard and reporting off, Ray's API server asks the cloud metadata addresses where it runs,
        # and no setting stops that. Its search for TPUs asks them too, unless it is given their number.
        with mock.patch("ray._private.node.Node.start_api_server"):
            ray.init(
                "local",
                include_dashboard=False,
                num_gpus=0,
                resources={"TPU": 0},
                object_store_memory=LOCAL_STORE_BYTES,
                **quietly,
            )
    except Exception as error:
        raise ArgumentError(f"could not start Ray at {address}: {error}") from error
    return ray

"""Another runtime as the reference. It runs in a child process, so that its crash is only an error."""

import pickle
import subprocess
import sys
from collections.abc import Iterable
from importlib.util import find_spec
from typing import Any

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError
from flatlite.data.ports import Endpoint
from flatlite.tools.child_process import child_failure
from flatlite.tools.compare import recorder


def record_tensors(name: str, tested: Endpoint, results: Iterable[int], timeout: float | None) -> dict[int, Array]:
    """Run the runtime `name` on the inputs that `tested` last ran on, and return its tensors by index.

    They are all of the outputs, and those of `results` that some op reads and that the runtime can show.
    """
    runtime = recorder.RUNTIMES[name]
    if not find_spec(runtime.module.partition(".")[0]):
        raise ArgumentError(f"--vs {name} needs pip install {runtime.package}")
    graph = tested.graph
    feed = {port.index: graph.read(port.index) for port in tested.inputs}
    read_by_ops = {index for operator in graph.subgraph.operators for index in operator.inputs}
    wanted = [*read_by_ops.intersection(results), *graph.subgraph.outputs]  # LiteRT's WHILE writes no unread result
    request = recorder.Request(bytes(graph.content), tested.signature, graph.index, feed, wanted)

    arrays = {}
    for index, value in _ask_recorder(name, request, timeout).items():
        array = np.asarray(value)
        arrays[index] = array.astype(object) if array.dtype.kind == "S" else array  # as flatlite holds strings
    for port in tested.outputs:
        if port.index not in arrays:
            ours = graph.read(port.index)
            if ours.size:
                raise ArgumentError(f"{name} gives no value for output {port}")
            arrays[port.index] = ours  # LiteRT shows no empty tensor
    return arrays


def _ask_recorder(name: str, request: recorder.Request, timeout: float | None) -> dict[int, Any]:
    """Run the script `recorder.py` on a request, and return its reply."""
    command = [sys.executable, "-P", recorder.__file__, name]
    message = pickle.dumps(tuple(request))  # a plain tuple, so that the child need not import flatlite
    try:
        child = subprocess.run(command, input=message, capture_output=True, timeout=timeout, check=False)
    except subprocess.TimeoutExpired:
        raise ArgumentError(f"{name} did not finish within --timeout {timeout:g}") from None
    if child.returncode or not child.stdout:
        raise child_failure(name, child.returncode, child.stderr)
    return dict(pickle.loads(child.stdout))

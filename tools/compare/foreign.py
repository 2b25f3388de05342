"""Another runtime as the reference. It runs in a child process, so that its crash is only an error."""

import pickle
import subprocess
import sys
from collections.abc import Iterable
from importlib.util import find_spec

import numpy as np

from flatlite.base.arrays import Array
from flatlite.base.errors import ArgumentError
from flatlite.tools.child_process import child_failure
from flatlite.tools.compare import recorder
from flatlite.tools.loading import Endpoint


def recorded(name: str, tested: Endpoint, results: Iterable[int], timeout: float | None) -> dict[int, Array]:
    """The ops' results and the outputs, on the inputs that `tested` last ran on."""
    runtime, graph = recorder.RUNTIMES[name], tested.graph
    if not find_spec(runtime.module.partition(".")[0]):
        raise ArgumentError(f"--vs {name} needs pip install {runtime.package}")
    feed = {port.index: graph.read(port.index) for port in tested.inputs}
    read = {index for operator in graph.subgraph.operators for index in operator.inputs}
    wanted = [*read.intersection(results), *graph.subgraph.outputs]  # LiteRT's WHILE writes no unread result
    request = recorder.Request(bytes(graph.content), tested.signature, graph.index, feed, wanted)
    command = [sys.executable, "-P", recorder.__file__, name]
    try:
        child = subprocess.run(
            command, input=pickle.dumps(tuple(request)), capture_output=True, timeout=timeout, check=False
        )
    except subprocess.TimeoutExpired:
        raise ArgumentError(f"{name} did not finish within --timeout {timeout:g}") from None
    if child.returncode or not child.stdout:
        raise child_failure(name, child.returncode, child.stderr)
    arrays = {index: np.asarray(value) for index, value in pickle.loads(child.stdout).items()}
    for port in tested.outputs:
        if port.index not in arrays and graph.read(port.index).size:
            raise ArgumentError(f"{name} gives no value for output {port}")
        arrays.setdefault(port.index, graph.read(port.index))  # LiteRT shows no empty tensor
    return {index: array.astype(object) if array.dtype.kind == "S" else array for index, array in arrays.items()}

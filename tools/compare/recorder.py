"""A script that runs a model on another runtime and gives back its tensors. Only this process imports that runtime.

It reads one pickle from its standard input, and writes one to its standard output.
"""

import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any, NamedTuple


class Request(NamedTuple):
    """What to run, and which tensors to give back."""

    content: bytes  # the model
    signature: str | None
    subgraph: int
    feed: dict[int, Any]  # by tensor index, in the order of the subgraph's inputs
    wanted: list[int]  # tensor indices


def run_litert(api: Any, request: Request) -> Callable[[int], Any]:
    """Run on LiteRT's reference kernels, whose integers are ours, and return a function that reads a tensor."""
    interpreter = api.Interpreter(
        model_content=request.content,
        experimental_op_resolver_type=api.OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )
    if request.signature is None:
        for detail in interpreter.get_input_details():
            shape = request.feed[detail["index"]].shape
            if tuple(detail["shape"]) != shape:
                interpreter.resize_tensor_input(detail["index"], shape)
        interpreter.allocate_tensors()
        for index, array in request.feed.items():
            interpreter.set_tensor(index, array)
        interpreter.invoke()
    else:
        runner = interpreter.get_signature_runner(request.signature)
        runner(**{name: request.feed[detail["index"]] for name, detail in runner.get_input_details().items()})
    return lambda index: interpreter.get_tensor(index, request.subgraph)


class OtherRuntime(NamedTuple):
    """A runtime that `--vs` can name."""

    package: str  # to install
    module: str  # to import
    run: Callable[[Any, Request], Callable[[int], Any]]  # takes the module, and gives a reader of tensors


RUNTIMES = {"litert": OtherRuntime("ai-edge-litert", "ai_edge_litert.interpreter", run_litert)}


def serve() -> None:
    """Answer one request with a dictionary of tensors by index. The command line's argument names the runtime."""
    with os.fdopen(os.dup(1), "wb") as reply:
        os.dup2(2, 1)  # a runtime may print, which must not get into the reply
        runtime = RUNTIMES[sys.argv[1]]
        request = Request(*pickle.load(sys.stdin.buffer))
        read = runtime.run(import_module(runtime.module), request)
        tensors = {}
        for index in request.wanted:
            with suppress(ValueError):  # it is empty, or has a type that NumPy lacks
                tensors[index] = read(index)
        pickle.dump(tensors, reply)


if __name__ == "__main__":
    serve()

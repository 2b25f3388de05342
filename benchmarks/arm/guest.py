"""The script that runs in the Arm CPython. It invokes each model once to warm up, and once more between two marks.

Its arguments are the mark, the module that has the `Interpreter`, and the models.
"""

import importlib
import os
import sys

import numpy as np


def main() -> None:
    mark, module, *paths = sys.argv[1:]
    runtime = importlib.import_module(module)
    interpreters = [runtime.Interpreter(model_path=path, num_threads=1) for path in paths]
    for interpreter in interpreters:
        interpreter.allocate_tensors()
        for detail in interpreter.get_input_details():
            values = np.random.default_rng(0).uniform(0, 2, detail["shape"])
            interpreter.set_tensor(detail["index"], values.astype(detail["dtype"]))
        interpreter.invoke()
    descriptor = int(mark)  # of no file: asking about it is a system call that does nothing
    for interpreter in interpreters:
        os.isatty(descriptor)
        interpreter.invoke()
        os.isatty(descriptor)


if __name__ == "__main__":
    main()

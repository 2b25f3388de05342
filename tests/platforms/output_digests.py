"""Print a digest of each named model's outputs for fixed inputs, to compare between CPUs. No op may run on NumPy."""

import hashlib
import sys
from pathlib import Path

import numpy as np

import flatlite

for path in map(Path, sys.argv[1:]):
    interpreter = flatlite.Interpreter(path)
    if "numpy" in interpreter.backends():
        sys.exit(f"{path.name} has ops that are not native: {[why for why in interpreter.refusals() if why]}")
    rng, digest = np.random.default_rng(0), hashlib.sha256()
    for _ in range(3):
        inputs = [rng.integers(-128, 128, x["shape"]).astype(x["dtype"]) for x in interpreter.get_input_details()]
        for output in interpreter.run(*inputs).values():
            digest.update(output.tobytes())
    print(digest.hexdigest(), path.name)

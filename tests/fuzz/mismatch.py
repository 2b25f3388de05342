"""Give the tensors of sound models other types, scales and shapes, one at a time, and run them on the NumPy ops.

    python -m tests.fuzz.mismatch MODEL...

An op must run, or refuse in its own words. Each place where NumPy's error gets through instead is reported once.
"""

import sys
import traceback
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

import flatlite
from flatlite.schema import Model, Quantization, Tensor, read_model, write_model
from flatlite.schema.storage import pack

TYPES = "FLOAT32", "FLOAT16", "INT8", "UINT8", "INT16", "INT32", "BOOL", "COMPLEX64", "STRING"
LIMITS = flatlite.Limits(tensor_bytes=2**22, op_work=2**26, invoke_seconds=0.2)
SCALED = Quantization(np.float32([0.5]), np.int64([0]))


def variants(tensor: Tensor) -> Iterator[Tensor]:
    tensor = replace(tensor, sparsity=None, shape_signature=None, stored={})
    changes = [{"type": type} for type in TYPES if type != tensor.type]
    changes += [{"quantization": None if tensor.quantization else SCALED}]
    shape = tensor.shape
    changes += [
        {"shape": other} for other in {(), shape[1:], (*shape, 2), (*shape[:-1], 0), (*shape[:-1], 5)} - {shape}
    ]
    for change in changes:
        changed = replace(tensor, **change)
        if tensor.data is not None:
            ones = np.full(changed.shape, b"1" if changed.dtype == object else 1, changed.dtype)
            changed = replace(changed, data=memoryview(pack(ones, changed.type)))
        yield changed


def mismatched(model: Model) -> Iterator[bytes]:
    main, *others = model.subgraphs
    for index, tensor in enumerate(main.tensors):
        for changed in variants(tensor):
            tensors = (*main.tensors[:index], changed, *main.tensors[index + 1 :])
            yield write_model(replace(model, subgraphs=(replace(main, tensors=tensors), *others)))


def run(content: bytes, numerics: str) -> None:
    plain = flatlite.OpResolverType.BUILTIN_REF
    interpreter = flatlite.Interpreter(
        model_content=content, experimental_op_resolver_type=plain, limits=LIMITS, numerics=numerics
    )
    interpreter.allocate_tensors()
    interpreter.run(*(np.ones(x["shape"], x["dtype"]) for x in interpreter.get_input_details()))


def leaks(models: Iterable[bytes], numerics: str = "litert") -> Iterator[str]:
    seen = set()
    for content in (content for model in models for content in mismatched(read_model(model))):
        try:
            run(content, numerics)
        except flatlite.FlatliteError as error:
            if error.__cause__ and not isinstance(error.__cause__, flatlite.FlatliteError):
                frames = traceback.extract_tb(error.__cause__.__traceback__)
                frame = next((frame for frame in frames[::-1] if "numpy" not in Path(frame.filename).parts), frames[0])
                if (place := f"{Path(frame.filename).name}:{frame.lineno}") not in seen:
                    seen.add(place)
                    yield f"{place}: {error}"


if __name__ == "__main__":
    found = 0
    for leak in leaks(Path(path).read_bytes() for path in sys.argv[1:]):
        found += 1
        print(leak, flush=True)
    sys.exit(found > 0)

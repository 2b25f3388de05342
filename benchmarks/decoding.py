"""Driving a language model through `CompiledModel`, with the same code for flatlite and for LiteRT.

    python -m benchmarks.decoding PACKAGE MODEL THREADS TOKENS

That is the `MeasuredProcess` whose memory `transformers.py` reads, so this module imports no runtime of its own accord.
"""

import math
import sys
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

MAX_TOKEN_ID = 1000  # within any vocabulary


class Request(NamedTuple):
    """One call of a signature, with its inputs other than the KV cache."""

    signature: str
    inputs: dict[str, np.ndarray]


class Decoder:
    """A model in the runtime `package`. All signatures read and write one KV cache, which is updated in place."""

    def __init__(self, package: str, path: str, threads: int) -> None:
        options = import_module(f"{package}.options").Options.create()
        options.cpu_options.num_threads = threads
        self.model = import_module(f"{package}.compiled_model").CompiledModel.from_file(path, options=options)
        self.cache = {}
        for name, detail in self.model.get_input_tensor_details("decode").items():
            if name.startswith("kv_"):
                self.cache[name] = self.model.create_input_buffer_by_name("decode", name)
                self.cache[name].write(np.zeros(detail["shape"], detail["dtype"]))

        self.inputs = {}
        self.outputs = {}
        for key, names in self.model.get_signature_list().items():
            self.inputs[key] = self._buffers(key, names["inputs"], self.model.create_input_buffer_by_name)
            self.outputs[key] = self._buffers(key, names["outputs"], self.model.create_output_buffer_by_name)
        logits = self.model.get_output_tensor_details("decode")["logits"]
        self.logit_count = math.prod(logits["shape"])
        self.logit_type = np.dtype(logits["dtype"]).type

    def _buffers(self, key: str, names: list[str], create: Any) -> dict[str, Any]:
        return {name: self.cache[name] if name in self.cache else create(key, name) for name in names}

    def run(self, request: Request) -> np.ndarray | None:
        """Serve a request, and return the logits if it decodes."""
        key = request.signature
        for name, value in request.inputs.items():
            self.inputs[key][name].write(value)
        self.model.run_by_name(key, self.inputs[key], self.outputs[key])
        if key != "decode":
            return None
        return self.outputs[key]["logits"].read(self.logit_count, self.logit_type)

    def conversation(self, decoded_tokens: int) -> list[Request]:
        """Prefills that fill half of the cache, and then single tokens."""
        prefill = next(key for key in self.inputs if key.startswith("prefill"))
        chunk = self.model.get_input_tensor_details(prefill)["input_pos"]["shape"][0]
        mask = self.model.get_input_tensor_details("decode").get("mask")
        if mask is None:
            raise ValueError("this benchmark needs a model with the input 'mask', whose length is the cache's")
        half = mask["shape"][-1] // 2
        prompt = [self._request(prefill, start) for start in range(0, half, chunk)]
        reply = [self._request("decode", start) for start in range(half, half + decoded_tokens)]
        return prompt + reply

    def _request(self, key: str, start: int) -> Request:
        """Random tokens at the positions from `start` on, with their causal mask."""
        details = self.model.get_input_tensor_details(key)
        end = start + details["input_pos"]["shape"][0]
        positions = np.arange(start, end)
        inputs = {}
        for name, detail in details.items():
            if name in self.cache:
                continue
            shape = detail["shape"]
            dtype = np.dtype(detail["dtype"])
            if name == "tokens":
                value = np.random.default_rng(start).integers(MAX_TOKEN_ID, size=shape)
            elif name == "input_pos":
                value = positions
            elif name == "param_tensor":
                value = np.reshape([start, end, end, 0, 0, 0, 0], shape)
            elif name == "mask":
                visible = np.broadcast_to(np.arange(shape[-1]) <= positions[:, None], shape)
                value = visible if dtype.kind == "b" else np.where(visible, 0, -np.inf)
            else:
                raise ValueError(f"this benchmark cannot make up the input {name!r} of {key}")
            inputs[name] = np.array(value, dtype, order="C")
        return Request(key, inputs)


def main() -> None:
    package, path, threads, tokens = sys.argv[1:]
    decoder = Decoder(package, path, int(threads))
    for request in decoder.conversation(int(tokens)):
        decoder.run(request)
    print("done", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main()

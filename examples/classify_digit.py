"""Draw a handwritten digit that the model was not trained on, and print what the model takes it for."""

import argparse
from pathlib import Path

import numpy as np

import flatlite

HERE = Path(__file__).parent
SHADES = " .:+#@"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("digit", nargs="?", type=int, choices=range(10), default=7, help="which sample to show")
digit = parser.parse_args().digit
pixels = np.load(HERE / "digit_samples.npy")[digit].astype(int)  # 8×8, from 0 to 255

for row in pixels:
    print("".join(2 * SHADES[pixel * len(SHADES) // 256] for pixel in row))

interpreter = flatlite.Interpreter(HERE / "digits_int8.tflite")
image = (pixels - 128).astype(np.int8).reshape(1, 8, 8, 1)  # the model's int8 input is each pixel − 128
codes = interpreter.run(image)["probabilities"][0]

# The output is quantised too, so dequantise it.
scale, zero_point = interpreter.get_output_details()[0]["quantization"]
probabilities = scale * (codes.astype(int) - zero_point)
print(f"\nThe model reads {probabilities.argmax()}, with probability {probabilities.max():.1%}.")

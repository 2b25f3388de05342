"""What `run` and `eval` share: feeding a model users' data, and decoding its outputs into labels, boxes and masks."""

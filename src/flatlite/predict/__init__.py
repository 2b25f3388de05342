"""From a user's data to an answer: preprocessing a model's inputs, running it, and decoding its outputs."""

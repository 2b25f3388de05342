"""TensorFlow's variables, tables, lists and checkpoints."""

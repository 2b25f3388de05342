"""TensorFlow's ops on pictures and sound."""

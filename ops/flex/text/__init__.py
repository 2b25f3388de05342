"""TensorFlow's ops on strings, tokens and serialised examples."""

"""TensorFlow's neural network layers, with their gradients, losses and optimizers."""

"""TensorFlow's elementwise functions, products, linear algebra, transforms and random numbers."""

"""TensorFlow's own ops, which the converter leaves in a model as "Select TF" or "Flex" ops, by family."""

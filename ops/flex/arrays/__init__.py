"""TensorFlow's ops that move, search and reduce the elements of dense, ragged and sparse tensors."""

"""What a model's outputs say about a picture: boxes, masks, key points or classes, and drawings of them."""

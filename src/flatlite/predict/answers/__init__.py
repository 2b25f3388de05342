"""What a model's outputs say about a picture: boxes, masks, key points or classes, and drawings of them.

`kinds.find_answer` shows the `Evidence` to one reader after another (`boxes`, `poses`, `yolo`, `masks`), until one
recognises the outputs and returns an `Answer`. `drawing` paints that, and `album` saves the pictures.
"""

"""Which elements meet: axes, indices, sliding windows and boxes."""

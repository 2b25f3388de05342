"""Graph rewrites, which turn patterns that converters emit into ones with static shapes. `passes.py` lists them."""

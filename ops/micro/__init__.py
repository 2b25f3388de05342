"""The custom ops of TFLite Micro: its circular buffer, and its signal library, which makes features of audio.

"A device" here means TFLite Micro itself, whose results these ops reproduce. Each prepare step's docstring is for
users: `docs/make_ops_table.py` makes a page of them.
"""

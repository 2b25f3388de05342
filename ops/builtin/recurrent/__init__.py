"""Ops that carry state from one time step to the next in variable tensors: RNNs, LSTMs and SVDF.

`lstm.py` and `lstm_step.py` hold the LSTM ops. Each chooses a cell, which is the arithmetic of one time step in one
number format: `lstm_float.py`, `lstm_integer.py`, `lstm_micro.py`, `lstm_narrow.py` or `lstm_basic.py`.
"""

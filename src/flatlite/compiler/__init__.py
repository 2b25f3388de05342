"""From prepared nodes to calls of kernels.

nodes → lowering → plain tasks → selection → tasks that have kernels → passes → schedule → one foreign call
"""

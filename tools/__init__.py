"""The command line: a folder for each command, over what several of them share.

`io` reads and writes users' files, and `predict` runs a model on them and decodes its outputs. No command imports
another, and they see the interpreter only through its public names and `flatlite.interpreter.introspection`.
"""

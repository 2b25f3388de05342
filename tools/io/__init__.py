"""Users' files: reading arrays, tables, pictures and sound as a model's inputs, and writing results.

An INPUT on the command line passes through three stages. `sources` finds its format and reads it, `inputs` decides
which of the model's inputs it is for, and `conversion`, `pictures` or `sound` fits it to that input's shape and type.
`steps` and `pipes` cut a long INPUT into one part for each run.

Many functions take a list `notes`. They append a sentence for each guess or conversion that they make, and the command
reports those on standard error.
"""

"""`flatlite run`: what does the model say about my data?

`command` checks the options and picks a mode: one run (`single`), many separate runs (`each`), runs that carry state
on (`stream`), or a list of what is heard when (`timeline`). `records` writes the results of many runs.
"""

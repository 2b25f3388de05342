"""Users' files: reading arrays, tables, pictures and sound.

`sources` finds a file's format and reads it, and `pipes` does so as its data arrives. `conversion` fits numbers to an
input's shape and type.

Many functions take a list `notes`. They append a sentence for each conversion that they make, and a command reports
those on standard error.
"""

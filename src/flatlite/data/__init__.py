"""Users' files: reading arrays, tables, pictures and sound.

`sources` finds a file's format. `arrays` reads it whole, and `records` a row at a time, from a file or a pipe.
`conversion` fits numbers to an input's shape and type.

Many functions take a list `notes`. They append a sentence for each conversion that they make, and a command reports
those on standard error.
"""

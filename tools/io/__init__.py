"""Users' files: reading arrays, tables, pictures and sound, and writing results."""

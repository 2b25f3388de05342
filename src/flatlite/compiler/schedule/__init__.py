"""From tasks to calls: each one's kernel and tile, what each thread does, and the table of calls that the JIT walks."""

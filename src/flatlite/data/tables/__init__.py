"""The one reader of tables, for files, pipes, `eval` and label files. It holds only a table's first rows in memory.

1. `dialect` finds what separates the cells, and splits lines into rows.
2. `header` finds the header, and the titles above it.
3. `table.Table` does both on the first rows, and then gives every row after the header, as text.
4. `columns` tells features from identifiers and words, and assigns columns to a model's inputs.
5. `numbers` reads cells as numbers, under the table's decimal mark.

Where two readings would give different numbers, the table is refused.
"""

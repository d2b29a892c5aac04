"""Limits on parsed input. All are far above real use."""

MAX_NESTING = 150
MAX_DIMENSIONS = 16
MAX_VALUES = 20_000_000
"""Elements of all the arrays in one input."""
MAX_R_BYTES = 2_100_000_000
"""Size of serialized R data, before and after decompression."""
MAX_R_OBJECTS = 3_000_000
"""Each string, list and language object counts as one; so does a whole numeric vector."""

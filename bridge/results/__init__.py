"""Finished runs: their value, their storage, and the import of other programs' results."""

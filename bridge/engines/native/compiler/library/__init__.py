"""The functions and distributions of the language, as formulas in the primitive operations."""

"""A graph of scalar operations, and its transformations."""

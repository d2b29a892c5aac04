"""From the statements of a model to the graph of its posterior."""

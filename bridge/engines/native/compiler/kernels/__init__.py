"""Markov kernels: their construction from the graph, and their compiled drivers."""

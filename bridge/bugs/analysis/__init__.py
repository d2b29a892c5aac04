"""Static analysis of a model with its data: loop expansion, constant propagation and checks."""

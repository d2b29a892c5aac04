"""How a fit's effects depend on the model and on the priors."""

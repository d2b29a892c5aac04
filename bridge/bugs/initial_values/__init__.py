"""Initial values for the chains of a BUGS or JAGS model, independent of the engine."""

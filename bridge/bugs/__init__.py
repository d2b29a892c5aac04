"""Reading, analysis and translation to JAGS of models in BUGS or JAGS syntax."""

"""Power analysis and model choice for a design or a fitted study, by simulation."""

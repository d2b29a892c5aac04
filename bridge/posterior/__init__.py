"""Posterior draws, their diagnostics and summaries, and the convergence rule."""

"""Readers of model files, data and initial values."""

"""Parsers of the file formats that hold models, data and initial values."""

"""Calls to R. This package is the only importer of rpy2."""

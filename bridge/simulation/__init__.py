"""Simulation studies: study files, generators, the Dask runner and performance measures."""

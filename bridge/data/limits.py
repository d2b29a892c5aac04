"""Limits on data files: far above any single-case study, and quick to check."""

MAX_BYTES = 50_000_000
MAX_CELLS = 5_000_000
MAX_ROWS = 200_000
MAX_COLUMNS = 5_000
MAX_CASES = 2_000
MAX_CONDITIONS = 50
MAX_LABEL_LENGTH = 200
MAX_PREDICTOR_TERMS = 50
"""The coefficients of all moderators, and those of all covariates."""
MAX_STEPS = 1_000_000
"""The span of the sessions, in units of their usual spacing."""
MAX_MAGNITUDE = 1e50
"""Keeps the fourth powers in variances of variances finite."""

DECODER_BYTES = 4_000_000_000
DECODER_SECONDS = 20

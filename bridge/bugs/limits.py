"""Size limits on models and their data. All are far above real use."""

from bridge.io import limits as io_limits

MAX_FILE_BYTES = 100_000_000
MAX_MODEL_CHARACTERS = 1_000_000
MAX_NESTING = io_limits.MAX_NESTING  # Of brackets, operators, and the folds of an .odc file.
MAX_OPERANDS = 10_000
MAX_LOOPS = 20
MAX_DIMENSIONS = io_limits.MAX_DIMENSIONS
MAX_NODES = 5_000_000  # After loop expansion; JAGS needs about a kilobyte per node.
MAX_VALUES = io_limits.MAX_VALUES  # Elements of all arrays, in the data or in the model.
MAX_SECTIONS = 200  # Models, lists and tables in one file.
MAX_CYCLE_NODES = 2000  # Unknown nodes on one directed cycle.

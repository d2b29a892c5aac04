"""The work behind ``fit`` and ``run``, and their results."""

"""One module per paper, which defines ``PAPER``. Its study files are in ``validation/NAME/``."""

"""Reading and writing files: text, CSV, atomic outputs and R's formats."""

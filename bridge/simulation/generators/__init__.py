"""Data generators. A built-in one is a module here and an entry in `registry.GENERATORS`."""

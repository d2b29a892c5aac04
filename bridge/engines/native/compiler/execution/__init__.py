"""From a graph to machine code: scheduling, code generation and the interpreter."""

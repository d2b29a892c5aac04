"""The compiler from BUGS models to machine code, and the kernels that sample them."""

"""The BUGS and JAGS languages: grammar, syntax tree, printer and known names."""

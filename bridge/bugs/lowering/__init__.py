"""The passes that make the meaning of a BUGS model explicit, for either back end."""

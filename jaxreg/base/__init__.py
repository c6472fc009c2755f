"""Records, shape aliases, checks, status and tables. Imports nothing else from jaxreg."""

"""The `jaxreg` command."""

"""Scripts that answer one question each, on the public API alone."""

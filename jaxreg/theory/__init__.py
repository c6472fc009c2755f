"""Exact risk: from the truth to a `Risk`."""

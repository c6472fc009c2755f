"""Validation, and choosing settings from the data."""

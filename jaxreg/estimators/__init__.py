"""Estimators as values, and the functions that turn data into a `Fit`."""

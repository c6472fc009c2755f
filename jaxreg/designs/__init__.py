"""Where to measure: the criteria that need data, and helpers that build candidates."""

from jaxreg.designs.criteria import Contrast, ExactRisk
from jaxreg.designs.features import grid, polynomial

__all__ = ["Contrast", "ExactRisk", "grid", "polynomial"]

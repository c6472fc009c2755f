"""Figures. Each function draws on `ax`, or on a new figure, and returns the matplotlib axes."""

from jaxreg.plot.curves import convergence, trace, validation
from jaxreg.plot.points import design, residuals
from jaxreg.plot.studies import bias_variance, measures
from jaxreg.plot.style import COLOURS

__all__ = ["COLOURS", "bias_variance", "convergence", "design", "measures", "residuals", "trace", "validation"]

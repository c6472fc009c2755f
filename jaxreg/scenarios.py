"""Parts for `LinearModel`: covariances of the rows, and noise distributions of mean 0 and variance 1."""

from jaxreg.simulation.parts import AR1, Equicorrelated, Skewed, StudentT

__all__ = ["AR1", "Equicorrelated", "Skewed", "StudentT"]

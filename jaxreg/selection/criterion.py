"""What the shortcuts for OLS and ridge have in common."""

from typing import Any

import jax
import numpy as np

from jaxreg.base.arrays import frozen, namespace
from jaxreg.base.shapes import Count, Floats, PerColumn
from jaxreg.base.tracing import host_or_compiled, on_cpu
from jaxreg.core.derivatives import cheap_in_lam, with_derivatives_of

Errors = tuple[Floats, Floats]

# The size of a temporary that holds several values of lam.
CHUNK_CELLS = 2**20
_ACCELERATOR_CHUNK_CELLS = 2**27


def settings_at_once(per_setting: Floats) -> int:
    """How many settings to take together, when each needs a temporary like this one."""
    cells = CHUNK_CELLS if namespace(per_setting) is np or on_cpu() else _ACCELERATOR_CHUNK_CELLS
    return max(1, cells // per_setting.size)


class Criterion:
    """A validation error as a function of the penalty, with the factorisations done."""

    def spectral(self, lams: Floats, pooled: bool) -> Errors:
        """The error and its standard error, from the frozen spectrum: differentiable in `lams` only.

        `lams` is (settings, 1) or (settings, targets). The results are (settings, targets), or (settings, 1)
        when averaged over the targets.
        """
        raise NotImplementedError

    def smooth(self, lam: Floats) -> Errors:
        """The same for one row of `lams`, differentiable in everything."""
        raise NotImplementedError

    def direct(self, lam: PerColumn, target: Any) -> Floats:
        """The logarithm of the error for any positive penalty per column, by a factorisation of its own.

        `target` is an index, or None to pool all targets.
        """
        raise NotImplementedError

    def flags(self, lams: Floats) -> Count:
        return namespace(lams).zeros((), "int32")


def by_setting(filter_values: Floats, lams: Floats) -> Floats:
    """(directions, settings * columns) to (directions, settings, columns)."""
    return filter_values.reshape(-1, *lams.shape)


def at_one_lam(criterion: Criterion, lam: Floats) -> Errors:
    """With all derivatives. `lam` is (1,) or (targets,)."""

    def spectral(lam: Floats, criterion: Criterion) -> Any:
        return tuple(part[0] for part in frozen(criterion).spectral(lam[None], False))

    return cheap_in_lam(spectral, lambda lam, criterion: tuple(criterion.smooth(lam)), lam, criterion)


@host_or_compiled
def errors(criterion: Criterion, lams: Floats) -> tuple[Floats, Floats, Count]:
    """Errors, standard errors and flags, with all derivatives."""
    fixed, fixed_lams = frozen((criterion, lams))
    values = tuple(fixed.spectral(fixed_lams, False))
    error, std_error = with_derivatives_of(jax.vmap(at_one_lam, (None, 0)), values, criterion, lams)
    return error, std_error, fixed.flags(fixed_lams)

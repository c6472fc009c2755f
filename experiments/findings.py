"""What an experiment is given, and what it hands back: a table, a figure and its checks against theory."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import jaxreg as jr
from jaxreg import plot

# A run makes about a hundred comparisons, most of them of skewed squared errors, and must pass with any seed.
STANDARD_ERRORS = 5.0
COLOURS = plot.COLOURS


@dataclass(frozen=True)
class Settings:
    """Keys and generators are made afresh, so an experiment's results do not depend on which others run."""

    seed: int
    quick: bool

    def key(self) -> jax.Array:
        return jax.random.key(self.seed)

    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    def replicates(self, *, quick: int, full: int) -> int:
        return quick if self.quick else full


class Simulated(NamedTuple):
    """A Monte Carlo estimate and its standard error."""

    estimate: Any
    mcse: Any


def average(values: Any) -> Simulated:
    """The mean over the first axis, which holds the replicates."""
    measure = jr.measures.bias(values, truth=0)
    return Simulated(measure.estimate, measure.mcse)


def slope_error(fit: jr.Fit, beta: np.ndarray) -> Simulated:
    """The MSE summed over the slopes, of a fit whose targets are the replicates."""
    return average(((np.asarray(fit.coef).T - beta) ** 2).sum(1))


def part(risk: jr.Risk, name: str) -> Simulated:
    """One field of a study's risk."""
    return Simulated(getattr(risk, name), getattr(risk.mcse, name))


def tidy(values: Any) -> np.ndarray:
    """Without the rounding error that would show 0 as 1e-16, or as -0."""
    return np.round(np.asarray(values), 12) + 0.0


def draw_simulated(ax: Axes, x: Any, values: Simulated, colour: str, label: str | None = None) -> None:
    """Points with 95% Monte Carlo intervals, as in `jaxreg.plot`."""
    ax.errorbar(x, values.estimate, 1.96 * np.asarray(values.mcse), fmt="o", markersize=4, color=colour, label=label)


class Check(NamedTuple):
    claim: str
    passed: bool
    detail: str


@dataclass
class Findings:
    """`setup` says in words what was done. Each of `rows` maps the table's headings to its cells."""

    setup: str
    rows: list[dict[str, Any]] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    figure: Figure | None = None

    def panels(self, count: int) -> list[Axes]:
        self.figure = Figure(figsize=(2 + 4.5 * count, 4), layout="constrained")
        panels = list(self.figure.subplots(1, count, squeeze=False)[0])
        for ax in panels:
            ax.spines[["top", "right"]].set_visible(False)
        return panels

    def holds(self, claim: str, condition: Any) -> None:
        self.checks.append(Check(claim, bool(np.all(condition)), ""))

    def equal(self, claim: str, found: Any, theory: Any, tolerance: float = 1e-9) -> None:
        """The tolerance is absolute for values below 1, and relative above."""
        found, theory = np.asarray(found, float), np.asarray(theory, float)
        error = np.max(abs(found - theory) / np.maximum(abs(theory), 1))
        self.checks.append(Check(claim, bool(error <= tolerance), f"off by {error:.1e}, of {tolerance:.0e} allowed"))

    def agrees(self, claim: str, simulated: Simulated, theory: Any) -> None:
        gap = np.max(abs(np.asarray(simulated.estimate) - np.asarray(theory)) / np.asarray(simulated.mcse))
        detail = f"off by {gap:.1f} standard errors, of {STANDARD_ERRORS:g} allowed"
        self.checks.append(Check(claim, bool(gap <= STANDARD_ERRORS), detail))

    @property
    def failures(self) -> list[Check]:
        return [check for check in self.checks if not check.passed]

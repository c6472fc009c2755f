"""The figures of `--plot`."""

from pathlib import Path
from typing import Any

import numpy as np

import jaxreg as jr
from jaxreg import plot
from jaxreg.base.extras import needing
from jaxreg.cli.training import Training
from jaxreg.plot import style

with needing("plot"):
    from matplotlib.figure import Figure

_FORMATS = (".png", ".pdf", ".svg")
_MOST_POINTS = 5000


def check_format(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise ValueError(f"The name of a figure must end in one of {', '.join(_FORMATS)}, but is {path}.")


def save_fit(path: Path, fit: jr.Fit, estimator: Any, data: Training) -> None:
    """The target against its fitted values; for a tuned method, also the validation curve and the trace."""
    panels = 1 if fit.curve is None else 3
    figure = Figure(figsize=(4.8 * panels, 3.9), layout="constrained")
    fitted, *tuning = map(style.axes, figure.subplots(1, panels, squeeze=False)[0])
    shown = slice(None, None, -(-len(data.y) // _MOST_POINTS))
    fitted.scatter(np.asarray(jr.predict(fit, data.X))[shown], data.y[shown], 12, style.COLOURS[0], alpha=0.6, lw=0)
    fitted.axline((data.y.mean(), data.y.mean()), slope=1, **style.GUIDE)
    fitted.set_xlabel("fitted value")
    fitted.set_ylabel(data.target, **style.LITERAL)
    if tuning:
        plot.validation(fit, ax=tuning[0])
        plot.trace(jr.path(estimator.estimator, data.X, data.y, weights=data.weights), ax=tuning[1])
        tuning[1].axvline(float(fit.lam), linestyle=":", **style.GUIDE)
    figure.savefig(path, dpi=150)


def save_comparison(path: Path, results: list[dict[str, Any]], target: str) -> None:
    figure = Figure(figsize=(5.5, 3.2), layout="constrained")
    ax = style.axes(figure.subplots())
    methods, excess, error = ([each[key] for each in results[::-1]] for key in ("method", "excess", "paired_std_error"))
    ax.errorbar(excess, methods, xerr=2 * np.array(error), fmt="o", color=style.COLOURS[0], capsize=3)
    ax.axvline(0, **style.GUIDE)
    ax.set_xlabel("MSE above the best, ± 2 paired standard errors")
    ax.set_title(target, **style.LITERAL)
    figure.savefig(path, dpi=150)

"""Figures of a fit along a grid, or along its steps."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from jaxreg.base.results import Curve, Fit
from jaxreg.plot import style
from jaxreg.plot.style import COLOURS, FAINT, GUIDE, Axes

_PROGRESS = {
    "distance": "relative distance from ridge",
    "gradient": "relative norm of the gradient",
    "objective": "RSS + penalty",
}


def _lines(ax: Axes, x: np.ndarray, columns: np.ndarray, names: Sequence[str], noun: str) -> list[tuple[Any, str]]:
    """One line a column, and their legend. Past the palette, the columns that reach furthest get the colours."""
    order = np.argsort(x, kind="stable")
    lines = ax.plot(x[order], columns[order], color=FAINT, linewidth=0.6, marker="." if len(x) < 16 else "")
    largest = np.argsort(-np.nan_to_num(abs(columns)).max(0), kind="stable")
    named, others = np.sort(largest[: len(COLOURS)]), largest[len(COLOURS) :]
    for place, column in enumerate(named):
        lines[column].set(linewidth=1.6, zorder=3, **style.line_style(place))
    entries = [(lines[column], names[column]) for column in named]
    if len(others):
        entries.append((lines[others[0]], f"{len(others)} other {noun}s" if len(others) > 1 else names[others[0]]))
    return entries


def trace(
    fit: Fit, *, against: Literal["setting", "df"] = "setting", target: int | str | None = None, ax: Axes | None = None
) -> Axes:
    """Each coefficient along a path: for ridge, the ridge trace.

    Args:
        fit: From `path`.
        against: What the grid varies, or the effective degrees of freedom.
        target: Which one, if y had several.
        ax: Where to draw.
    """
    style.require(fit, Fit, "trace takes the result of path")
    style.require_choice(against, ("setting", "df"), "against")
    if np.ndim(fit.rank) != 1:
        raise ValueError("trace takes the result of one call of path, which has one grid axis.")
    coef, x = np.asarray(fit.coef), np.asarray(fit.df if against == "df" else fit.lam)
    if against == "setting" and x.ndim > 1:
        raise ValueError("This path has several penalties at each point of its grid. Pass against='df'.")
    coef, x = coef.reshape(*coef.shape[:2], -1), x.reshape(len(x), -1)
    targets = style.names_of(fit.target_names, coef.shape[2], "target")
    index = style.position(0 if target is None and len(targets) == 1 else target, targets, "target")
    coef, x = coef[..., index], x[:, index if x.shape[1] > 1 else 0]

    ax = style.axes(ax)
    entries = _lines(ax, x, coef, style.names_of(fit.names, coef.shape[1], "column"), "column")
    ax.axhline(0, **GUIDE)
    style.setting_axis(ax, x, "df" if against == "df" else fit.setting)
    ax.set_ylabel("coefficient")
    style.legend(ax, entries, targets[index] if len(targets) > 1 else None)
    return ax


def validation(result: Curve | Fit, *, target: int | str | None = None, ax: Axes | None = None) -> Axes:
    """Validation error along a grid, with the choice marked. A single curve has a band of one standard error.

    Args:
        result: From `cv_curve`, or the fit of a `Tuned` estimator.
        target: Which one to show, if each has a curve. By default, all.
        ax: Where to draw.
    """
    curve: Any = getattr(result, "curve", None) or result
    style.require(curve, Curve, "validation takes the result of cv_curve, or the fit of a Tuned estimator")
    if np.ndim(curve.status.code):
        raise ValueError("validation takes one curve, not a batch of them from vmap.")
    order = np.argsort(curve.grid)
    grid = np.asarray(curve.grid)[order]
    error, std_error = (np.asarray(part)[order].reshape(len(grid), -1) for part in (curve.error, curve.std_error))
    chosen, mark = curve.chosen, "chosen"
    if chosen is None:
        chosen, mark = grid[np.nan_to_num(error, nan=np.inf).argmin(0)], "least error"
    chosen = np.broadcast_to(chosen, error.shape[1])
    names = style.names_of(getattr(result, "target_names", None), error.shape[1], "target")
    if target is not None:
        if len(names) != error.shape[1]:
            raise ValueError("This curve is the mean over the targets. Tune with per_target=True for one each.")
        index = style.position(target, names, "target")
        error, std_error, chosen = error[:, [index]], std_error[:, [index]], chosen[[index]]

    ax = style.axes(ax)
    entries = _lines(ax, grid, error, names, "target")
    if len(chosen) == 1:
        entries = []
        if np.isfinite(std_error).any():
            low, high = (error - std_error)[:, 0], (error + std_error)[:, 0]
            band = ax.fill_between(grid, low, high, color=COLOURS[0], alpha=0.18, linewidth=0)
            entries.append((band, "± 1 standard error"))
        mark += f" at {chosen[0]:.3g}"
    heights = [np.interp(value, grid, column) for value, column in zip(chosen, error.T, strict=True)]
    size = 5 if len(chosen) <= len(COLOURS) else 3
    entries.append((ax.plot(chosen, heights, "o", color=COLOURS[-1], markersize=size, zorder=4)[0], mark))
    style.setting_axis(ax, grid, curve.setting)
    _skip_flat_start(ax, grid, error, chosen.min())
    if np.nanmax(error) > 30 * np.nanmin(error) > 0:
        ax.set_yscale("log", nonpositive="mask")
    ax.set_ylabel("validation error")
    style.legend(ax, entries)
    return ax


def _skip_flat_start(ax: Axes, grid: np.ndarray, error: np.ndarray, chosen: float) -> None:
    """The search for lam starts many decades below the point where the error begins to move."""
    moving = (abs(error - error[0]) > 1e-4 * abs(error[0])).any(1)
    start = min(grid[moving.argmax()], chosen) / 10
    if ax.get_xscale() == "log" and start > 1e4 * grid[0]:
        ax.set_xlim(start, grid[-1])


def convergence(
    fits: Fit | Mapping[str, Fit],
    measure: Literal["distance", "gradient", "objective"] = "distance",
    *,
    ax: Axes | None = None,
) -> Axes:
    """The progress of weight decay at each step. Of several targets, the largest value is shown.

    Args:
        fits: A fit of `WeightDecay(..., history=True)`, or several by name.
        measure: A field of the history.
        ax: Where to draw.
    """
    style.require_choice(measure, _PROGRESS, "measure")
    named: Mapping[str, Any] = fits if isinstance(fits, Mapping) else {"": fits}
    if not named or any(getattr(fit, "history", None) is None or np.ndim(fit.rank) for fit in named.values()):
        raise ValueError("convergence takes a fit of WeightDecay(..., history=True), or a dict of them.")

    ax, entries, lengths = style.axes(ax), [], []
    for index, (name, fit) in enumerate(named.items()):
        values = np.asarray(getattr(fit.history, measure))[: np.max(fit.steps) + 1]
        values = np.fmax.reduce(values.reshape(len(values), -1), axis=1)
        entries.append((ax.plot(values, **style.line_style(index))[0], str(name)))
        lengths.append(len(values))
    ax.set_yscale("log", nonpositive="mask")
    if max(lengths) > 20 * min(lengths):
        ax.set_xscale("symlog", linthresh=1, linscale=0.3)
    else:
        style.whole_ticks(ax.xaxis)
    ax.set(xlabel="step", ylabel=_PROGRESS[measure], xlim=(0, 1.05 * max(lengths)))
    if named is fits:
        style.legend(ax, entries)
    return ax

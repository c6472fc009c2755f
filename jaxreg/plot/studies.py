"""Figures of risk and of simulation studies. Error bars are 95% Monte Carlo intervals."""

import numbers
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxreg.base.inputs import as_floats
from jaxreg.base.results import Risk
from jaxreg.base.shapes import ArrayLike
from jaxreg.base.status import FitWarning
from jaxreg.plot import style
from jaxreg.plot.style import COLOURS, GUIDE, LITERAL, Axes
from jaxreg.simulation.study import Study

_REACH = 1.96
_PARTS = {
    "bias2": ("squared bias", COLOURS[1], "--"),
    "variance": ("variance", COLOURS[0], "-."),
    "mse": ("MSE", COLOURS[-1], "-"),
}
_MEASURES = {
    "bias": "bias",
    "empirical_se": "empirical standard error",
    "mse": "mean squared error",
    "rmse": "root mean squared error",
    "model_se": "model standard error",
    "coverage": "coverage",
    "bias_eliminated_coverage": "bias-eliminated coverage",
    "power": "power",
}


def _stacked(risks: Any, count: int, name: str) -> Risk:
    if isinstance(risks, Sequence) and risks and all(isinstance(risk, Risk) for risk in risks):
        # The signed biases are not drawn, and differ in length between models of different sizes.
        risks = jax.tree.map(lambda *parts: None if np.ndim(parts[0]) else np.array(parts), *risks)
    style.require(risks, Risk, f"{name} must hold the results of risk")
    if np.shape(risks.mse) != (count,):
        raise ValueError(f"{name} needs one summed risk for each of its {count} settings.")
    return risks


def bias_variance(
    grid: ArrayLike,
    exact: Risk | Sequence[Risk],
    simulated: Mapping[float, Risk] | None = None,
    *,
    setting: str = "lam",
    ax: Axes | None = None,
) -> Axes:
    """Squared bias, variance and MSE along a grid: exact as lines, and simulated as points with error bars.

    Args:
        grid: The settings.
        exact: The risk at each: a list, or `risk` mapped over the grid by `jax.vmap`.
        simulated: `Study.risk` by setting, on the grid or off it.
        setting: What the grid varies, such as `"lam"` or `"components"`; any other text labels the axis.
        ax: Where to draw.
    """
    x = np.asarray(as_floats(grid, "grid", np.dtype(np.float64))).ravel()
    order, lines = np.argsort(x), _stacked(exact, len(x), "exact")
    simulated = {} if simulated is None else simulated
    style.require(simulated, Mapping, "simulated must be a dict from a setting to its Study.risk")
    points = _stacked(list(simulated.values()), len(simulated), "simulated") if simulated else None
    if points is not None and (points.mcse is None or (points.noise is None) != (lines.noise is None)):
        raise ValueError("simulated must come from Study.risk, with `at` if and only if the exact risk has it.")
    places = np.array(list(simulated), float)

    ax = style.axes(ax)
    entries: list[tuple[Any, str]] = []
    for part, (name, colour, dashes) in _PARTS.items():
        entries.append((ax.plot(x[order], np.asarray(getattr(lines, part))[order], dashes, color=colour)[0], name))
        if points is not None:
            reach = _REACH * getattr(points.mcse, part)
            bars = ax.errorbar(places, getattr(points, part), reach, fmt="o", color=colour, mfc="w", ms=3.5, lw=1)
    if points is not None:
        entries.append((bars, "simulated, 95% interval"))
    style.setting_axis(ax, np.concatenate([x, places]), setting)
    ax.set_ylabel(f"error of the {'coefficients' if lines.noise is None else 'predictions'}")
    style.legend(ax, entries)
    return ax


def measures(
    study: Study, measure: str = "mse", *, term: int | None = None, against: str | None = None, ax: Axes | None = None
) -> Axes:
    """One measure of each method, with error bars: term by term, or along a setting of the study's grid.

    The notes that a table would carry, such as on failed replicates, come as warnings.

    Args:
        study: From `simulate`.
        measure: As for `Study.performance`.
        term: Which one to show. Along a grid only the MSE can do without, and is then summed over the terms.
        against: The setting on the x axis; by default the first that varies. The others get a line each.
        ax: Where to draw.
    """
    style.require(study, Study, "measures takes the result of simulate")
    style.require_choice(measure, _MEASURES, "measure")
    conditions = [results.labels for results in study._results]
    varied = [name for name in conditions[0] if len({each[name] for each in conditions}) > 1]
    if against is not None and against not in varied:
        raise ValueError(f"against must be a setting that the study varies, one of {varied}, but is {against!r}.")
    records, title = _records(study, conditions, measure, term, bool(varied))
    against = against or (varied[0] if varied else "term" if len({each["term"] for each in records}) > 1 else "method")
    others = [name for name in varied if name != against]
    series: dict[str, list[dict[str, Any]]] = {}
    for record in records:
        name = ", ".join([str(record["method"]), *(f"{other} = {record[other]}" for other in others)])
        series.setdefault(name, []).append(record)

    ax = style.axes(ax)
    entries = _draw_series(ax, series, against)
    if measure == "bias" or measure.endswith("coverage"):
        ax.axhline(0 if measure == "bias" else study._results[0].level, **GUIDE)
    ax.set_xlabel(against, **LITERAL)
    ax.set_ylabel(title)
    if against != "method":
        # Inside the axes, the legend's markers would pass for data.
        style.legend(ax, entries, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def _records(study: Study, conditions: list[Any], measure: str, term: int | None, has_grid: bool) -> tuple[Any, str]:
    """The records to draw, and what to call their values."""
    table, title = study.performance(measure), _MEASURES[measure]
    records, terms = table.records, list(dict.fromkeys(record["term"] for record in table.records))
    if term is not None:
        chosen = terms[style.position(term, terms, "term")]
        records, title = [record for record in records if record["term"] == chosen], f"{title}, term {chosen}"
    elif has_grid and len(terms) > 1:
        if measure != "mse":
            raise ValueError(f"Along a grid, {measure} is shown for one term at a time. Pass term=0, for example.")
        # The terms' errors are correlated, so the error of their sum is not in the table. Study.risk warns itself.
        risks: Any = {name: study.risk(name) for name in dict.fromkeys(record["method"] for record in records)}
        return [
            {**condition, "method": name, "term": "sum", "estimate": estimate, "mcse": mcse}
            for name, risk in risks.items()
            for condition, estimate, mcse in zip(conditions, risk.mse, risk.mcse.mse, strict=True)
        ], "MSE, summed over terms"
    records = [record for record in records if not np.isnan(record["estimate"])]
    if not records:
        raise ValueError(f"No method has a {measure}: they report no standard errors, or every replicate failed.")
    for note in table.notes:
        warnings.warn(note, FitWarning, stacklevel=3)
    return records, title


def _draw_series(ax: Axes, series: dict[str, list[dict[str, Any]]], against: str) -> list[tuple[Any, str]]:
    """Numbers are joined by lines. Categories stand side by side, so that their bars do not hide each other."""
    values = list(dict.fromkeys(record[against] for records in series.values() for record in records))
    numeric = all(isinstance(value, numbers.Real) and not isinstance(value, bool) for value in values)
    numeric = numeric and against != "method" and bool(np.isfinite(values).all())
    places = dict(zip(values, values if numeric else range(len(values)), strict=True))
    crowded, entries = len(values) > 25, []
    for index, (name, records) in enumerate(series.items()):
        x, y, mcse = np.array(sorted((places[each[against]], each["estimate"], each["mcse"]) for each in records)).T
        if not numeric and against != "method":
            x += (index - (len(series) - 1) / 2) * 0.5 / len(series)
        look: Any = style.point_style(index) | {"linestyle": style.line_style(index)["linestyle"] if numeric else ""}
        bars = ax.errorbar(x, y, _REACH * mcse, ms=2 if crowded else 4, elinewidth=0.5 if crowded else 1, **look)
        entries.append((bars, name))
    if numeric:
        style.scale_x(ax, np.array(values, float))
    elif crowded and against == "term":
        style.whole_ticks(ax.xaxis)
    else:
        labels = list(map(str, values))
        slant: Any = {"rotation": 30, "ha": "right"} if max(map(len, labels)) * len(labels) > 55 else {}
        ax.set_xticks(range(len(labels)), labels, **slant, **LITERAL)
        ax.set_xlim(-0.5, len(labels) - 0.5)
    return entries

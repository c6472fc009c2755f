"""Figures with a point for each row: residuals and designs."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from scipy import ndimage, special

from jaxreg.base.rows import as_design
from jaxreg.base.shapes import ArrayLike
from jaxreg.designs.design import Design
from jaxreg.inference.result import Inference
from jaxreg.plot import style
from jaxreg.plot.style import COLOURS, FAINT, GUIDE, LITERAL, Axes

_AXIS_LABELS = {
    "fitted": ("fitted value", "residual"),
    "qq": ("normal quantile", "standardised residual"),
    "scale": ("fitted value", r"$|$standardised residual$|^{1/2}$"),
    "leverage": ("leverage", "standardised residual"),
}
_NUMBERED_ROWS = 3
_MANY_POINTS = 2000
_LEAST_WEIGHT = 1e-3  # Of the largest. Approximate designs leave a trace of weight on every candidate.


def residuals(
    inference: Inference, kind: Literal["fitted", "qq", "scale", "leverage"] = "fitted", *, ax: Axes | None = None
) -> Axes:
    """A residual diagnostic, with the three most extreme rows numbered from 0.

    Args:
        inference: From `infer`.
        kind: Residuals against fitted values; a normal Q-Q plot; scale against location; or residuals against
            leverage, with contours of Cook's distance.
        ax: Where to draw.
    """
    style.require(inference, Inference, "residuals takes the result of infer")
    style.require_choice(kind, _AXIS_LABELS, "kind")
    if np.ndim(inference.sigma):
        raise ValueError("residuals takes one result of infer, not a batch of them from vmap.")
    parts = (inference.fitted, inference.residuals, inference.leverage, inference.cooks_distance)
    (fitted, raw, leverage, cook), df = map(np.asarray, parts), float(inference.fit.df)
    with np.errstate(divide="ignore", invalid="ignore"):
        # Cook's distance has the weights in it, which the result does not keep.
        standard = np.sign(raw) * np.sqrt(cook * df * (1 - leverage) / leverage)
    y = raw if kind == "fitted" else np.sqrt(abs(standard)) if kind == "scale" else standard
    rows = np.flatnonzero(np.isfinite(y) & (leverage != 0))
    if not len(rows):
        raise ValueError("GLS and exact fits have no standardised residuals. Use kind='fitted'.")
    x, y = (leverage if kind == "leverage" else fitted)[rows], y[rows]
    if kind == "qq":
        x = special.ndtri((y.argsort().argsort() + 0.5) / len(y))

    ax, many = style.axes(ax), len(rows) > _MANY_POINTS
    ax.scatter(x, y, 4 if many else 16, COLOURS[0], alpha=0.25 if many else 0.7, linewidths=0, rasterized=many)
    for at in np.argsort(cook[rows] if kind == "leverage" else abs(y))[-_NUMBERED_ROWS:]:
        ax.annotate(str(rows[at]), (x[at], y[at]), (3, 2), textcoords="offset points", fontsize="x-small")
    if kind == "qq":
        ax.axline((0, 0), slope=1, **GUIDE)
    elif kind != "scale":
        ax.axhline(0, **GUIDE)
    if kind == "leverage":
        _cook_contours(ax, df)
    elif kind != "qq":
        _trend(ax, x, y)
    ax.set(xlabel=_AXIS_LABELS[kind][0], ylabel=_AXIS_LABELS[kind][1])
    return ax


def _trend(ax: Axes, x: np.ndarray, y: np.ndarray) -> None:
    """A running mean of both coordinates, taken twice to smooth it. Few rows would show only noise."""
    if len(x) >= 20:
        points = np.stack([x, y])[:, x.argsort()].astype(float)
        for _ in range(2):
            points = ndimage.uniform_filter1d(points, len(x) // 4 | 1)
        ax.plot(*points[:, :: 1 + len(x) // 200], color=COLOURS[1])


def _cook_contours(ax: Axes, df: float) -> None:
    """The limits stay those of the points, so a contour that no row comes near is not drawn."""
    right, limits = ax.get_xlim()[1], ax.get_ylim()
    leverage, entries = np.linspace(0, min(right, 1), 201)[1:], []
    for distance, dashes in ((0.5, "--"), (1, "-")):
        height = np.sqrt(distance * df * (1 - leverage) / leverage)
        if height[-1] < max(np.abs(limits)):
            lines = ax.plot(leverage, height, dashes, leverage, -height, dashes, color=COLOURS[1], linewidth=1)
            entries.append((lines[0], f"Cook's distance {distance}"))
    ax.set(xlim=(0, right), ylim=limits)
    if entries:
        style.legend(ax, entries)


def design(
    design: Design,
    candidates: ArrayLike = None,
    *,
    columns: int | str | Sequence[int | str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The runs of a design: as stems along one column, or as numbered discs in the plane of two.

    Args:
        design: From `design`.
        candidates: Those that it was chosen from, to show in grey. An approximate design needs them.
        columns: One or two, by name or number. By default the first two, or the first if the second is its square.
        ax: Where to draw.
    """
    style.require(design, Design, "design takes the result of jaxreg.design")
    if np.ndim(design.efficiency):
        raise ValueError("design takes one design, not a batch of them from vmap.")
    exact = design.points is not None
    if candidates is None and not exact:
        raise ValueError("An approximate design has weights but no points. Pass the candidates too.")
    points = np.asarray(design.points if candidates is None else as_design(candidates, "candidates"), float)
    amounts = np.ones(len(points)) if candidates is None else np.asarray(design.counts if exact else design.weights)
    if len(points) != len(amounts):
        raise ValueError(f"The design was chosen from {len(amounts)} candidates, but these are {len(points)}.")
    names = style.names_of(design.names, points.shape[1], "column")
    shown = _shown_columns(columns, points, names)
    places, place_of_row = np.unique(points[:, shown], axis=0, return_inverse=True)
    totals = np.bincount(place_of_row.ravel(), amounts)
    used = totals > (0 if exact else _LEAST_WEIGHT * totals.max())

    ax = style.axes(ax)
    if candidates is not None:
        heights = places[:, 1] if len(shown) == 2 else np.zeros(len(places))
        ax.plot(places[:, 0], heights, ".", color=FAINT, markersize=3, zorder=0, rasterized=len(places) > _MANY_POINTS)
    places, totals = places[used], totals[used]
    ax.set_xlabel(names[shown[0]], **LITERAL)
    if len(shown) == 1:
        ax.vlines(places[:, 0], 0, totals, color=COLOURS[0])
        ax.scatter(places[:, 0], totals, color=COLOURS[0])
        ax.set_ylabel("runs" if exact else "share of the runs")
        if exact:
            style.whole_ticks(ax.yaxis)
    else:
        _discs(ax, places, totals)
        ax.set_ylabel(names[shown[1]], **LITERAL)
    return ax


def _shown_columns(columns: Any, points: np.ndarray, names: Sequence[str]) -> list[int]:
    if columns is None:
        return [0] if points.shape[1] == 1 or np.allclose(points[:, 1], points[:, 0] ** 2, atol=0) else [0, 1]
    shown = [style.position(each, names, "column") for each in (columns if np.ndim(columns) else [columns])]
    if len(shown) not in (1, 2):
        raise ValueError(f"columns must name one column or two, but names {len(shown)}.")
    return shown


def _discs(ax: Axes, places: np.ndarray, totals: np.ndarray) -> None:
    """The area of a disc is in proportion to its runs. Many are drawn small, with no room for numbers."""
    few = len(places) <= 30
    ax.scatter(places[:, 0], places[:, 1], (160 if few else 40) * totals / totals.max(), COLOURS[0], linewidths=0)
    for place, total in zip(places, totals, strict=True) if few else ():
        text = f"{total:.0f}" if total >= 1 else f"{total:.2g}"
        ax.annotate(text, place, (6, 5), textcoords="offset points", fontsize="small")
    ax.margins(0.1)

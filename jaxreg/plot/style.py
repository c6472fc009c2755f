"""What the figures share: colours, axes, and text that is shown as it was typed."""

import numbers
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from jaxreg.base.extras import needing

with needing("plot"):
    from matplotlib.axes import Axes
    from matplotlib.ticker import MaxNLocator

__all__ = ["Axes"]

# Okabe and Ito's palette, less the yellow that vanishes on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#222222")
FAINT = "#C4C4C4"
GUIDE: dict[str, Any] = {"color": "#777777", "linewidth": 0.8, "zorder": 1}
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}

_MARKERS = "osD^vPX"
_DASHES = ("-", "--", "-.", ":")
_SETTINGS = {
    "lam": r"penalty $\lambda$",
    "l1": r"$\ell_1$ penalty",
    "components": "components",
    "size": "subset size",
    "steps": "steps",
    "bound": "bound on the sum of squared coefficients",
    "df": "effective degrees of freedom",
    "fraction": "fraction of the least-squares norm",
}


def require(value: Any, kind: type, wanted: str) -> None:
    if not isinstance(value, kind):
        raise ValueError(f"{wanted}, not a {type(value).__name__}.")


def require_choice(value: Any, choices: Collection[str], name: str) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, but is {value!r}.")


def names_of(names: Sequence[str] | None, count: int, noun: str) -> Sequence[str]:
    return names or [f"{noun} {index}" for index in range(count)]


def position(choice: Any, names: Sequence[str], noun: str) -> int:
    """Of a column or target that was given by name or by number."""
    if isinstance(choice, str) and choice in names:
        return names.index(choice)
    if isinstance(choice, numbers.Integral) and 0 <= int(choice) < len(names):
        return int(choice)
    raise ValueError(f"Pick a {noun} by its name, or by a number from 0 to {len(names) - 1}, not {choice!r}.")


def axes(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot  # It starts a back end, which callers with axes of their own do not need.

        ax = pyplot.subplots(figsize=(5.5, 3.7), layout="constrained")[1]
    require(ax, Axes, "ax must be one matplotlib Axes")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def line_style(index: int) -> dict[str, Any]:
    """Dashes tell lines apart in grey print too, and when the colours run out."""
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": _DASHES[index % len(_DASHES)]}


def point_style(index: int) -> dict[str, Any]:
    marker = _MARKERS[(index + index // len(COLOURS)) % len(_MARKERS)]
    return {"color": line_style(index)["color"], "marker": marker}


def legend(ax: Axes, entries: Sequence[tuple[Any, str]], title: str | None = None, **placing: Any) -> None:
    # The text goes in afterwards, since matplotlib may hide a label that starts with an underscore.
    handles = [handle for handle, _ in entries]
    box = ax.legend(
        handles, ["entry"] * len(entries), title=title, frameon=False, fontsize="small", labelspacing=0.3, **placing
    )
    box.get_title().set(fontsize="small", **LITERAL)
    for text, (_, label) in zip(box.get_texts(), entries, strict=True):
        text.set(text=label, **LITERAL)


def whole_ticks(axis: Any) -> None:
    axis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))


def scale_x(ax: Axes, values: np.ndarray) -> None:
    """Logarithmic for uneven values over more than a decade or so, with a linear stretch to reach a 0."""
    values = np.unique(values[np.isfinite(values)])
    positive, gaps = values[values > 0], np.diff(values)
    if len(positive) < 2 or values[0] < 0 or positive[-1] < 30 * positive[0] or gaps.max() < 1.5 * gaps.min():
        if (values == values.round()).all():
            whole_ticks(ax.xaxis)
    elif values[0] > 0:
        ax.set_xscale("log")
    else:
        decades = np.log10(positive[-1] / positive[0])
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(positive[0])), linscale=max(0.5, decades / 10))
        ax.xaxis.get_major_locator().set_params(numticks=9)  # type: ignore[call-arg]
        ax.autoscale_view()


def setting_axis(ax: Axes, grid: np.ndarray, setting: str) -> None:
    ax.set_xlabel(_SETTINGS.get(setting, setting), **({} if setting in _SETTINGS else LITERAL))
    if setting in ("components", "size"):
        whole_ticks(ax.xaxis)
    elif setting not in ("df", "fraction"):
        scale_x(ax, grid)

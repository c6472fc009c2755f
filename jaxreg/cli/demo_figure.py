"""The demo's figure."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from jaxreg.base.results import Risk
from jaxreg.plot import COLOURS

_COLOURS = (COLOURS[1], COLOURS[0], COLOURS[-1])


def save_figure(
    path: Path,
    parts: dict[str, str],
    grid: Any,
    exact: Risk,
    simulated: dict[float, Risk],
    best: float,
    distances: dict[str, Any],
) -> None:
    figure = Figure(figsize=(10, 3.9), layout="constrained")
    risk, training = figure.subplots(1, 2)
    for (part, label), colour in zip(parts.items(), _COLOURS, strict=True):
        risk.plot(grid, getattr(exact, part), color=colour, label=label)
        risk.plot(list(simulated), [getattr(each, part) for each in simulated.values()], "o", color=colour, mfc="w")
    risk.axvline(best, color="grey", linestyle=":", label=f"best λ = {best:.3f}")
    risk.set(title="Exact risk (lines) and simulation (circles)", xlabel="λ", ylabel="error of the coefficients")
    for (name, distance), colour in zip(distances.items(), _COLOURS, strict=True):
        training.loglog(range(1, len(distance)), distance[1:], color=colour, label=name)
    training.set(title="Weight decay against the closed form", xlabel="step", ylabel="relative distance from ridge")
    for axes in (risk, training):
        axes.legend(frameon=False)
        axes.spines[["top", "right"]].set_visible(False)
    risk.legend(frameon=False, loc="upper left", bbox_to_anchor=(0.22, 1))
    figure.savefig(path, dpi=130)

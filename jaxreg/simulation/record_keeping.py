"""What a study holds for one condition: the outcomes, or only their summaries."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from jaxreg.base.arrays import namespace
from jaxreg.base.status import Trouble
from jaxreg.base.tracing import to_numpy
from jaxreg.simulation.engine import Outcomes, Runner
from jaxreg.simulation.methods import Outcome
from jaxreg.simulation.tally import LEAST_TRACED_DF, Joint, Tally, add_fields

T = TypeVar("T")

FAILURES = ("not identified", "not converged", "not finite")
KEPT = ("kept: at the grid's edge", "kept: leverage 1", "kept: no standard error")
_SLICE = 2**16


def failure_reasons(outcome: Outcome) -> np.ndarray:
    """For each replicate, its first reason as an index into FAILURES, or -1."""
    xp = namespace(outcome.code)
    finite = xp.isfinite(outcome.estimate).reshape(len(outcome.code), -1).all(1)
    reasons = (Trouble.rank_deficient | Trouble.tied_components, Trouble.not_converged)
    flagged = [outcome.code & int(trouble) != 0 for trouble in reasons]
    return xp.select([*flagged, ~finite | (outcome.code & int(Trouble.invalid_input) != 0)], [0, 1, 2], -1)


def usable(outcome: Outcome, values: Any) -> np.ndarray:
    """`values` as (replicates, terms) in float64, with NaN for a replicate that failed."""
    xp = namespace(outcome.code)
    table = xp.asarray(values, np.float64).reshape(len(outcome.code), -1)
    return xp.where((failure_reasons(outcome) < 0)[:, None] & xp.isfinite(table), table, np.nan)


def usable_stderr(outcome: Outcome) -> Any:
    """An infinite standard error stays: its interval is the whole line."""
    if outcome.stderr is None:
        return None
    xp = namespace(outcome.code)
    stderr = xp.asarray(outcome.stderr, np.float64).reshape(len(outcome.code), -1)
    return xp.where((failure_reasons(outcome) < 0)[:, None] & (stderr >= 0), stderr, np.nan)


def summarised(kernel: Callable[[Outcome, Any, float], T], outcome: Outcome, truth: np.ndarray, level: float) -> T:
    """`kernel` run where the outcome is, so that only its result leaves an accelerator."""
    if isinstance(outcome.code, jax.Array):
        result, in_range = to_numpy(_on_device(kernel, outcome, truth, level))
        if in_range:
            return result
    return kernel(to_numpy(outcome), truth, level)


@functools.partial(jax.jit, static_argnums=(0, 3))
def _on_device(kernel: Callable[..., T], outcome: Outcome, truth: Any, level: float) -> tuple[T, Any]:
    return kernel(outcome, truth, level), outcome.df is None or ~(outcome.df < LEAST_TRACED_DF).any()


class Summary(NamedTuple):
    tally: Any
    joint: Joint
    counts: np.ndarray  # In the order of FAILURES and KEPT.

    @staticmethod
    def of(outcome: Outcome, truth: np.ndarray, level: float) -> "Summary":
        estimates, stderr, reasons = usable(outcome, outcome.estimate), usable_stderr(outcome), failure_reasons(outcome)
        flagged: list[Any] = [outcome.code & int(trouble) != 0 for trouble in (Trouble.grid_edge, Trouble.leverage_one)]
        xp = namespace(estimates)
        flagged.append(False if stderr is None else xp.isnan(stderr).any(1))
        events = [*(reasons == index for index in range(len(FAILURES))), *(each & (reasons < 0) for each in flagged)]
        counts = xp.stack([each.sum() for each in events])
        return Summary(Tally.of(estimates, truth, stderr, outcome.df, level), Joint.of(estimates - truth), counts)

    def plus(self, other: "Summary") -> "Summary":
        return Summary(add_fields(self.tally, other.tally), self.joint + other.joint, self.counts + other.counts)


@dataclass
class Results:
    condition: dict[str, Any]
    labels: dict[str, Any]
    scenario: Any
    runner: Runner
    truth: np.ndarray  # Flat.
    level: float
    keep: bool
    done: int = 0
    kept: Outcomes = field(default_factory=dict)
    summaries: dict[str, Summary] = field(default_factory=dict)

    def add(self, chunk: Outcomes) -> None:
        count = len(next(iter(chunk.values())).code)
        for name, outcome in chunk.items():
            if not self.keep:
                summary = summarised(Summary.of, outcome, self.truth, self.level)
                self.summaries[name] = self.summaries[name].plus(summary) if self.done else summary
                continue
            if not self.done:
                self.kept[name] = jax.tree.map(
                    lambda leaf: np.empty((self.runner.replicates, *leaf.shape[1:]), leaf.dtype), outcome
                )
            for store, leaf in zip(jax.tree.leaves(self.kept[name]), jax.tree.leaves(outcome), strict=True):
                store[self.done : self.done + count] = leaf
        self.done += count

    def between(self, start: int, stop: int) -> Outcomes:
        return {name: jax.tree.map(itemgetter(slice(start, stop)), outcome) for name, outcome in self.kept.items()}

    def chunks(self, to_host: bool = True) -> Iterator[Outcomes]:
        """Replicates that were not kept are run again, which gives the same ones."""
        if not self.keep:
            return self.runner.chunks(to_host=to_host)
        return (self.between(start, start + _SLICE) for start in range(0, self.done, _SLICE))

    def total(self, summarise: Callable[[Outcomes], T], add: Callable[[T, T], T], to_host: bool = True) -> T:
        return functools.reduce(add, map(summarise, self.chunks(to_host)))

    def summary(self, name: str) -> Summary:
        if name not in self.summaries:
            self.summaries[name] = self.total(
                lambda chunk: Summary.of(chunk[name], self.truth, self.level), Summary.plus
            )
        return self.summaries[name]

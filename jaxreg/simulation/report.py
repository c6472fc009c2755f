"""A study's tables, and the cautions that go with them."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jaxreg.base.schema import NO_SCHEMA
from jaxreg.base.tables import Table
from jaxreg.estimators import penalties
from jaxreg.estimators.ridge import OLS, Ridge
from jaxreg.simulation.engine import Outcomes
from jaxreg.simulation.methods import Outcome
from jaxreg.simulation.record_keeping import FAILURES, KEPT, Results, summarised, usable, usable_stderr
from jaxreg.simulation.scenario import LinearModel
from jaxreg.simulation.tally import Measure, Pairs, Spread, add_fields, half_widths, indicator, rate

_OF_ESTIMATES = ("bias", "empirical_se", "mse", "rmse")
_OF_INTERVALS = ("model_se", "coverage", "bias_eliminated_coverage", "power")


def _labels(results: Results) -> dict[str, Any]:
    return results.labels


def _where(results: Results, name: str) -> str:
    return ", ".join([name, *(f"{setting} = {value}" for setting, value in _labels(results).items())])


def notes(results: Results, name: str) -> Iterator[str]:
    """Reasons not to take this method's measures at face value."""
    where = _where(results, name)
    summary, method, model = results.summary(name), results.runner.methods[name], results.scenario
    reasons = [f"{count:,} {reason}" for reason, count in zip(FAILURES, summary.counts, strict=False) if count]
    if reasons:
        yield f"{where}: of {results.done:,} replicates, those that failed are left out: {', '.join(reasons)}."
    unpenalised = isinstance(method, OLS) or (
        isinstance(method, Ridge) and not penalties.penalty_values(method.lam).any()
    )
    if unpenalised and isinstance(model, LinearModel) and model.X is None:
        surplus = model.n - method.intercept - len(model.beta)
        if abs(surplus) < 2:
            least = len(model.beta) + method.intercept + 2
            yield f"{where}: least squares on Gaussian rows has no finite MSE until n is {least}."
    if dominance := summary.tally.dominance():
        yield (
            f"{where}: a few replicates dominate. The largest {dominance[0]} hold {dominance[1]:.0%} of the squared "
            "error, so the MSE, the empirical SE and their Monte Carlo errors are unreliable."
        )


def _all_notes(study: list[Results], names: Any) -> tuple[str, ...]:
    return tuple(note for results in study for name in names for note in notes(results, name))


def _records(results: Results, method: str, measures: dict[str, Measure], term: Any = None) -> Iterator[dict[str, Any]]:
    names = getattr(results.scenario, "schema", NO_SCHEMA).names
    for index in range(np.size(next(iter(measures.values())).estimate)):
        for name, measure in measures.items():
            estimate, mcse = (float(np.ravel(part)[index]) for part in (measure.estimate, measure.mcse))
            labels = {
                **_labels(results),
                "method": method,
                "term": term or (names[index] if names and index < len(names) else str(index)),
                "measure": name,
            }
            yield {**labels, "estimate": estimate, "mcse": mcse}


def _covering(outcome: Outcome, centre: Any, level: float) -> Spread:
    reach = half_widths(usable_stderr(outcome), outcome.df, level)
    return indicator(abs(usable(outcome, outcome.estimate) - centre) <= reach, reach)


def _centred_coverage(results: Results) -> dict[str, Measure]:
    """It needs the mean of the estimates first, so it takes a pass of its own."""
    tallies = {name: results.summary(name).tally for name in results.runner.methods}
    spreads = {name: tally.covered for name, tally in tallies.items()}
    names = [name for name, spread in spreads.items() if spread.count.any()]

    def covered(chunk: Outcomes) -> list[Spread]:
        centres = {name: results.truth + tallies[name].error.mean for name in names}
        return [summarised(_covering, chunk[name], centres[name], results.level) for name in names]

    if names:
        totals = results.total(covered, lambda a, b: list(map(operator.add, a, b)), to_host=False)
        spreads.update(zip(names, totals, strict=True))
    return {name: rate(spread, results.done) for name, spread in spreads.items()}


def performance(study: list[Results], measures: Sequence[str]) -> Table:
    names = study[0].runner.methods
    for measure in measures:
        if measure not in _OF_ESTIMATES + _OF_INTERVALS:
            raise ValueError(
                f"There is no measure {measure!r}. Choose from {', '.join(_OF_ESTIMATES + _OF_INTERVALS)}."
            )
    summaries = [results.summary(name) for results in study for name in names]
    has_intervals = any(each.tally.covered.count.any() or each.counts[-1] for each in summaries)
    measures = measures or _OF_ESTIMATES + _OF_INTERVALS * has_intervals
    records: list[dict[str, Any]] = []
    for results in study:
        centred = _centred_coverage(results) if "bias_eliminated_coverage" in measures else {}
        for name in names:
            tally = results.summary(name).tally
            found = {each: getattr(tally, each)() if hasattr(tally, each) else centred[name] for each in measures}
            records += _records(results, name, found)
    gaps = tuple(
        f"{_where(results, name)}: of {results.done:,} replicates, {count:,} have no standard error for some term, "
        "and are left out of its model SE, coverage and power."
        for results in study
        for name in names
        if (count := results.summary(name).counts[-1]) and set(measures) & set(_OF_INTERVALS)
    )
    return Table(records, "method", _all_notes(study, names) + gaps)


def comparison(study: list[Results], first: str, second: str) -> Table:
    records: list[dict[str, Any]] = []
    for results in study:

        def paired(chunk: Outcomes, truth: Any = results.truth) -> Pairs:
            return Pairs.of(*(usable(chunk[name], chunk[name].estimate) - truth for name in (first, second)))

        pairs, title = results.total(paired, add_fields), f"{first} - {second}"
        differences = {"bias": pairs.difference(pairs.gap), "mse": pairs.difference(pairs.squared_gap)}
        records += _records(results, title, {**differences, "relative_precision": pairs.relative_precision()})
        if pairs.gap.count.size > 1:
            records += _records(results, title, {"mse": pairs.difference(pairs.summed_squared_gap)}, "sum")
    return Table(records, "measure", _all_notes(study, (first, second)))


def failures(study: list[Results]) -> Table:
    records = []
    for results in study:
        for name in results.runner.methods:
            counts = results.summary(name).counts
            outcomes = {
                "used": results.done - counts[: len(FAILURES)].sum(),
                **dict(zip(FAILURES + KEPT, counts, strict=True)),
            }
            records += [
                {**_labels(results), "method": name, "outcome": outcome, "count": int(count)}
                for outcome, count in outcomes.items()
            ]
    return Table(records, "method")

"""`design`."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.base.arrays import epsilon, frozen, invert_triangle, matmul, poison
from jaxreg.base.inputs import as_count, as_floats, as_key, as_nonnegative, peek, working_dtype
from jaxreg.base.record import record, static
from jaxreg.base.rows import Rows, as_design, as_named_design
from jaxreg.base.schema import Schema
from jaxreg.base.shapes import ArrayLike, Floats, PerColumn, Scalar, Square
from jaxreg.base.tracing import broadcasting, has_float64, is_traced, known
from jaxreg.designs.criteria import Contrast, ExactRisk, Objective
from jaxreg.designs.search import best_runs, best_weights, information, rough_weights, tangent_bound
from jaxreg.estimators.ridge import OLS, Quadratic, Ridge

_LEAST_SQUARES = OLS()
_COST_OF_LOST_TERM = 100  # At the least, as a multiple of the criterion of an even spread.


@record
class Design:
    """Where to measure.

    Attributes:
        points: The chosen rows of the candidates, repeats included. None for approximate weights.
        counts: One per candidate: whole numbers, unless the design is approximate.
        weights: `counts / runs`.
        efficiency: A lower bound, relative to the best approximate design. NaN for the risk of ridge, which is
            not convex.
        names: Of the columns of `points`, if the candidates were a data frame.
    """

    points: Floats | None
    counts: Any
    weights: Floats
    efficiency: Scalar
    names: tuple[str, ...] | None = static(default=None)


@broadcasting
def design(
    key: jax.Array,
    candidates: ArrayLike,
    runs: int,
    *,
    criterion: Any = "D",
    estimator: Any = _LEAST_SQUARES,
    existing: ArrayLike = None,
    approximate: bool = False,
) -> Design:
    """The best `runs` rows from `candidates`, repeats allowed.

    Args:
        key: Draws the starts of the search.
        candidates: The rows of X that could be measured. The estimator adds its intercept.
        runs: How many to choose.
        criterion: `"D"`, the determinant of the covariance; `"A"`, its trace, the intercept included; `"I"`, the mean
            variance of the predictions at the candidates; or `Contrast` or `ExactRisk` from `jaxreg.designs`.
        estimator: `OLS` or `Ridge`. Except under `ExactRisk`, a penalty counts as prior information.
        existing: Rows that have been measured already.
        approximate: Share the runs out in any fractions.

    >>> design(jax.random.key(0), [-1, -0.5, 0, 0.5, 1], 4).counts.tolist()
    [2, 0, 0, 0, 2]
    """
    given, schema = as_named_design(candidates, "candidates", intercept=getattr(estimator, "intercept", True))
    dtype = working_dtype(candidates=(candidates, given))
    wide = np.dtype(np.float64) if has_float64() else dtype  # Swaps are told apart by tiny differences.
    rows, runs = as_floats(given, "candidates", wide), as_count(runs, "runs")
    empty = existing is None or (hasattr(existing, "__len__") and not len(existing))
    old = rows[:0] if empty else _like_candidates(existing, "existing", rows, schema)
    if not isinstance(estimator, Quadratic) or estimator.standardize:
        raise ValueError(
            "design takes OLS or Ridge, without standardising, since the scales would depend on the design."
        )
    data = Rows(rows, np.zeros((len(rows), 1), wide), None, True)  # type: ignore[arg-type]
    lam = estimator.checked(data).plain_penalty(data)
    penalty: Any = np.zeros(data.columns, wide) + (0 if lam is None else getattr(lam, "values", lam))
    identified = _check_identified(rows, old, penalty, estimator.intercept, dtype, np.inf if approximate else runs)
    kind = criterion.upper() if isinstance(criterion, str) else ""
    value = _checked_criterion(criterion, rows, schema, estimator.intercept)
    if value is None and kind not in ("D", "A", "I"):
        raise ValueError(f"criterion must be 'D', 'A', 'I', Contrast(...) or ExactRisk(...), but is {criterion!r}.")
    result = _search(as_key(key), *frozen((rows, old, penalty, value)), kind, runs, estimator.intercept, approximate)
    result = replace(result, efficiency=poison(~identified, result.efficiency), names=schema.names)
    return jax.tree.map(lambda leaf: leaf.astype(dtype) if leaf.dtype == wide != dtype else leaf, result)


def _like_candidates(value: ArrayLike, name: str, rows: Floats, schema: Schema) -> Floats:
    array = as_floats(as_design(value, name, schema), name, rows.dtype)
    if array.shape[1] != rows.shape[1]:
        raise ValueError(f"{name} must have the candidates' {rows.shape[1]} columns, but has {array.shape[1]}.")
    return array


def _checked_criterion(criterion: Any, rows: Floats, schema: Schema, intercept: bool) -> Any:
    def per_column(value: ArrayLike, name: str) -> PerColumn:
        array = as_floats(value, name, rows.dtype).reshape(-1)
        if len(array) != rows.shape[1]:
            raise ValueError(
                f"{name} needs one entry per column of the candidates, {rows.shape[1]}, but has {len(array)}."
            )
        return array

    if isinstance(criterion, Contrast):
        checked = Contrast(
            per_column(criterion.slopes, "Contrast"), as_floats(criterion.intercept, "intercept", rows.dtype)
        )
        if known(~checked.slopes.any() & (checked.intercept * intercept == 0)):
            raise ValueError("Contrast is zero on every term of the model, so every design is as good as any other.")
        return checked
    if isinstance(criterion, ExactRisk):
        at = None if criterion.at is None else _like_candidates(criterion.at, "at", rows, schema)
        return ExactRisk(per_column(criterion.beta, "beta"), as_nonnegative(criterion.sigma, "sigma", rows.dtype), at)
    return None


def _check_identified(
    rows: Floats, old: Floats, penalty: PerColumn, intercept: bool, dtype: np.dtype, runs: Any
) -> Any:
    """The unpenalised terms must be within reach of the candidates and the runs. Under `jit`, says whether they are."""
    free = peek(penalty == 0)
    if free is None or not free.any():
        return np.True_

    def terms_identified(X: Any) -> Any:
        data = Rows(X[:, free].astype(dtype), np.zeros((len(X), 1), dtype), None, True)  # type: ignore[arg-type]
        return Ridge(np.zeros((), dtype), intercept=intercept).fit(data).rank + intercept if len(X) else 0

    terms = int(free.sum()) + intercept
    reached = terms_identified((jnp if is_traced((rows, old)) else np).vstack([rows, old]))
    if known(reached < terms):
        raise ValueError(f"The candidates cannot identify the model: they span {reached} of its {terms} terms.")
    needed = terms - terms_identified(old)
    if known(runs < needed):
        raise ValueError(f"Too few runs: the model has {terms} terms, so it needs at least {needed}, not {runs}.")
    return (reached == terms) & (runs >= needed)


def _with_floor(weighting: Square, share: float) -> Square:
    """No direction has less than this share of the total weight."""
    values, vectors = jnp.linalg.eigh(weighting)
    return weighting + information(vectors.T, jnp.maximum(share * values.sum() - values, 0))


@partial(jax.jit, static_argnums=(5, 6, 7, 8))
def _search(
    key: jax.Array,
    rows: Floats,
    old: Floats,
    penalty: PerColumn,
    value: Any,
    kind: str,
    runs: int,
    intercept: bool,
    approximate: bool,
) -> Design:
    mean = rows.mean(0) * intercept

    def terms(constants: Any, X: Floats) -> Floats:
        """The combinations `constants * intercept + X @ coef`, in terms of the fitted value at the mean."""
        constants = jnp.broadcast_to(jnp.asarray(constants, X.dtype), len(X))[:, None]
        return jnp.hstack([constants, X - constants * mean]) if intercept else X

    # In this basis an even spread of the runs has the identity as its information, whatever the units.
    fixed = jnp.vstack([terms(1, old), terms(0, jnp.diag(jnp.sqrt(penalty)))])
    basis = invert_triangle(jnp.linalg.qr(jnp.vstack([terms(1, rows) * (runs / len(rows)) ** 0.5, fixed]), mode="r"))

    def moments(constants: Any, X: Floats) -> Floats:
        return information(matmul(terms(constants, X), basis))

    slopes, bias = jnp.eye(len(mean), dtype=mean.dtype), None
    weighting: Any
    if isinstance(value, Contrast):
        weighting = moments(value.intercept, value.slopes[None])
    elif isinstance(value, ExactRisk):
        weighting = moments(0, slopes) if value.at is None else moments(1, value.at)
        noise = jnp.maximum(value.sigma, epsilon(mean) * abs(value.beta).max())
        bias = moments(0, (penalty * value.beta / noise)[None]) - moments(0, jnp.diag(jnp.sqrt(penalty)))
    else:
        by_kind = {"D": None, "A": moments(0, slopes) + moments(1, 0 * slopes[:1]), "I": moments(1, rows)}
        weighting = by_kind[kind]
    # A trace of prior information lets the search start from, and for a contrast end at, a singular design.
    prior = epsilon(mean) ** 0.5
    trace, white = prior * jnp.eye(len(basis), dtype=mean.dtype), matmul(terms(1, rows), basis)
    searched = objective = Objective(information(matmul(fixed, basis)) + trace, weighting, bias)
    if kind in ("A", "I") or (isinstance(value, ExactRisk) and value.at is None):
        # These need every term, but the prior would stand in for one that the units give little weight.
        searched = replace(objective, weighting=_with_floor(weighting, _COST_OF_LOST_TERM * prior))

    if approximate:
        weights = best_weights(searched, white, runs, 20_000, 10 * epsilon(mean) ** 0.5)
    else:
        steps = int(np.clip(2e7 // white.size // len(basis) * 8, 40, 1000))
        weights = rough_weights(searched, white, runs, steps)
    least_loss = tangent_bound(objective, white, runs, weights)
    points, counts = None, weights * runs
    if not approximate:
        chosen = best_runs(key, searched, white, runs, weights)
        points, counts = rows[chosen], jnp.bincount(chosen, length=len(rows))
    shares = counts.astype(mean.dtype) / runs
    if not approximate:
        # The design's own tangent is exact when it is the optimum, which the iteration above only approaches.
        least_loss = jnp.maximum(least_loss, tangent_bound(objective, white, runs, shares))
    efficiency = jnp.minimum(jnp.exp(least_loss - objective.loss(information(white, shares * runs))), 1)
    return Design(points, counts, shares, poison(penalty.any() & (bias is not None), efficiency))

import itertools

import jax
import numpy as np
import pytest
from oracles import assert_close

import jaxreg as jr
from jaxreg.designs import Contrast, ExactRisk, grid, polynomial

KEY, LINE = jax.random.key(0), np.array([-1, -0.5, 0, 0.5, 1])


def test_a_line_wants_half_at_each_end():
    result = jr.design(KEY, LINE, 4, existing=np.zeros((0, 1)))
    assert result.points[:, 0].tolist() == [-1, -1, 1, 1]
    assert result.efficiency == pytest.approx(1)


@pytest.mark.parametrize(("criterion", "expected"), [("D", [4, 4, 4]), ("I", [3, 6, 3])])
def test_a_quadratic_on_twelve_runs_in_any_units(criterion, expected):
    result = jr.design(KEY, polynomial(grid((20, 80), points=61), 2), 12, criterion=criterion)
    assert result.counts[::30].tolist() == expected and result.efficiency > 0.999


@pytest.mark.thorough
def test_classical_approximate_designs(reference):
    known = reference("design.json")
    cases = [("D", each["degree"], each) for each in known["d_optimal"]] + [("A", 2, known["a_optimal_quadratic"])]
    for criterion, degree, case in cases:
        x = np.unique(np.r_[np.linspace(-1, 1, 21), case["support"]].round(12))
        result = jr.design(KEY, polynomial(x, degree), 1, criterion=criterion, approximate=True)
        np.testing.assert_allclose(
            result.weights[np.searchsorted(x, np.round(case["support"], 12))], case["weights"], atol=1e-4
        )
        assert result.efficiency > 1 - 1e-6
    x = np.linspace(-1, 1, 2001)
    weights = jr.design(KEY, polynomial(x, 2), 1, criterion="I", approximate=True).weights
    np.testing.assert_allclose(
        np.bincount(np.rint(100 * (x + 1)).astype(int), weights)[::100],
        known["i_optimal_quadratic"]["weights"],
        atol=1e-3,
    )


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["D", "A", "I", "contrast", "risk"])
def test_equals_enumeration_when_adding_to_existing_rows(rng, name):
    candidates, existing, beta = rng.normal([0, 3], size=(6, 2)), rng.normal(size=(2, 2)), np.array([1.0, -0.3])
    terms = np.c_[np.ones(6), candidates]

    def value(chosen):
        X = np.r_[existing, candidates[list(chosen)]]
        if name == "risk":
            return float(jr.risk(jr.Ridge(3.0), X, beta, 0.5, at=candidates).mse)
        cov = np.linalg.inv(np.c_[np.ones(5), X].T @ np.c_[np.ones(5), X])
        return {
            "D": np.linalg.det(cov) ** (1 / 3),
            "A": cov.trace(),
            "I": (terms @ cov @ terms.T).trace(),
            "contrast": [1, 2, -1] @ cov @ [1, 2, -1],
        }[name]

    criterion = {"contrast": Contrast([2, -1], intercept=1), "risk": ExactRisk(beta, 0.5, at=candidates)}.get(
        name, name
    )
    estimator = jr.Ridge(3.0) if name == "risk" else jr.OLS()
    result = jr.design(KEY, candidates, 3, criterion=criterion, estimator=estimator, existing=existing)
    assert_close(
        value(np.repeat(np.arange(6), result.counts)),
        min(map(value, itertools.combinations_with_replacement(range(6), 3))),
    )
    assert np.isnan(result.efficiency) if name == "risk" else 0.7 < result.efficiency <= 1


def test_the_efficiency_is_a_tight_lower_bound():
    """Two runs at one end and one at the other have determinant 8, where the best weights give 9."""
    assert (8 / 9) ** 0.5 - 1e-4 < jr.design(KEY, LINE, 3).efficiency <= (8 / 9) ** 0.5 + 1e-8


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jr.design(KEY, polynomial(LINE, 2), 2), "Too few runs"),
        (lambda: jr.design(KEY, polynomial([0, 1, 1], 2), 9), "cannot identify the model"),
        (lambda: jr.design(KEY, LINE, 4, criterion="G"), "criterion must be"),
        (lambda: jr.design(KEY, LINE, 4, criterion=Contrast([1, 2])), "one entry per column"),
        (lambda: jr.design(KEY, LINE, 4, criterion=Contrast([0], 1), estimator=jr.OLS(intercept=False)), "every term"),
        (lambda: jr.design(KEY, [0, np.nan], 4), "NaN at row 1"),
        (lambda: grid(20, 80), "pair for each factor"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.thorough
def test_a_term_of_little_weight_is_not_dropped():
    def trace(points):
        X = np.c_[np.ones(4), points] / [1, 1, 1e5]
        return np.linalg.inv(X.T @ X).diagonal() @ [1, 1, 1e-10] if np.linalg.matrix_rank(X) == 3 else np.inf

    candidates = grid((0, 1), (0, 1e5), points=5)
    best = min(map(trace, map(np.array, itertools.combinations_with_replacement(candidates, 4))))
    assert_close(trace(jr.design(KEY, candidates, 4, criterion="A").points), best, 1e-9)
    points = jr.design(KEY, polynomial(grid((0, 1), (0, 1e4), points=5), 2), 6, criterion="A").points
    assert np.linalg.matrix_rank(np.c_[np.ones(6), points / points.max(0)]) == 6

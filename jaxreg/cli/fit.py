"""`jaxreg fit`."""

import argparse
from dataclasses import replace
from typing import Any

import numpy as np

import jaxreg as jr
from jaxreg.base.status import troubles
from jaxreg.base.tables import aligned
from jaxreg.cli.methods import estimator_for
from jaxreg.cli.output import check_outputs, print_json
from jaxreg.cli.training import Training, read_training

_COLUMNS = {"estimate": "estimate", "std_error": "std. error", "p": "p"}


def run(options: argparse.Namespace) -> None:
    check_outputs([options.file], options.save, options.plot)
    estimator = estimator_for(options.method, options.lam, options.standardize)
    if options.plot:
        from jaxreg.cli import figures

        figures.check_format(options.plot)
    data = read_training(options)
    inference = jr.infer(estimator, data.X, data.y, weights=data.weights) if options.method == "ols" else None
    fit = inference.fit if inference else jr.fit(estimator, data.X, data.y, weights=data.weights)
    fit = replace(fit, schema=replace(fit.schema, targets=(data.target,), dropped=data.dropped))
    if options.save:
        jr.save(options.save, replace(inference, fit=fit) if inference else fit)
    if options.plot:
        figures.save_fit(options.plot, fit, estimator, data)

    terms, measures = _terms(fit, inference), _measures(options.method, fit, data)
    if options.json:
        flags = [trouble.name for trouble in troubles((inference or fit).status)]
        facts = {"method": options.method, "standardize": options.standardize, **data.facts(), **measures}
        print_json(facts | {"flags": flags, "intercept": terms[0], "coefficients": terms[1:]})
        return
    shown = [key for key in _COLUMNS if key in terms[0]]
    rows = [[term["term"], *(f"{term[key]:z.6g}" for key in shown)] for term in terms]
    print(f"{options.method}: {data.title()}\n")
    print(aligned(["term", *map(_COLUMNS.__getitem__, shown)], rows), end="\n\n")
    print(", ".join(f"{name}: {value:z.6g}" for name, value in measures.items()), *data.notes(), sep="\n")


def _terms(fit: jr.Fit, inference: Any) -> list[dict[str, Any]]:
    values = {"estimate": (fit.intercept, fit.coef)}
    if inference:
        values |= {
            "std_error": (inference.intercept.stderr, inference.stderr),
            "p": (inference.intercept.p, inference.p),
        }
    columns = {key: np.append(*map(np.asarray, parts)).tolist() for key, parts in values.items()}
    return [
        {"term": term, **{key: column[place] for key, column in columns.items()}}
        for place, term in enumerate(["(intercept)", *(fit.names or ())])
    ]


def _measures(method: str, fit: jr.Fit, data: Training) -> dict[str, float]:
    weights = np.ones_like(data.y) if data.weights is None else data.weights
    total, rss = float(weights @ (data.y - np.average(data.y, weights=weights)) ** 2), float(fit.rss)
    setting = {} if method == "ols" else {fit.setting: float(fit.lam)}
    return setting | {"df": float(fit.df), "rss": rss, "r_squared": 1 - rss / total if np.ptp(data.y) else np.nan}

"""A user's function as it stands at the moment, with the globals and closure values that it reads.

`jit` knows a static function by its identity, so it would miss a change in those values and compile an equal
function twice.
"""

import hashlib
import re
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import jax
import numpy as np
from jax.extend.core import Literal

from jaxreg.base.tracing import is_key, requiring_jax

Fingerprint = tuple[str, tuple[Any, ...]]  # A digest, and the host callbacks, into which no digest can see.

# JAX hands out the same jaxpr for each call of a jitted function, and those are most of any large program.
_SEEN: WeakKeyDictionary[Any, Fingerprint] = WeakKeyDictionary()


class Program:
    """`function`, traced for arguments like these. Programs that compute the same thing are equal."""

    def __init__(self, function: Callable[..., Any], *like: Any) -> None:
        with requiring_jax("Each function in a study"):
            # The fresh wrapper gets past JAX's own cache of traces.
            closed, shapes = jax.make_jaxpr(lambda *arguments: function(*arguments), return_shape=True)(*like)
        self.jaxpr, self.structure = closed.jaxpr, jax.tree.structure(shapes)
        # Copies, since a study may run its replicates again after the user has changed an array in place.
        self.consts = [each if isinstance(each, jax.Array) else np.array(each) for each in closed.consts]
        self.fingerprint = _fingerprint(closed), self.structure

    def __call__(self, *arguments: Any) -> Any:
        results = jax.core.eval_jaxpr(self.jaxpr, self.consts, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(self.structure, results)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Program) and self.fingerprint == other.fingerprint

    def __hash__(self) -> int:
        return hash(self.fingerprint[0][0])

    def __repr__(self) -> str:
        """The same in every process, so that it can identify a checkpoint."""
        return f"Program({self.fingerprint[0][0]}, {self.structure})"


def without_addresses(text: str) -> str:
    return re.sub(r" at 0x\w+", "", text)


def _fingerprint(program: Any) -> Fingerprint:
    """JAX's own printing leaves out the constants of inner jaxprs, and is slow."""
    if program in _SEEN:
        return _SEEN[program]
    numbers: dict[Any, int] = {}
    callbacks: list[Any] = []

    def variable(atom: Any) -> tuple[Any, str]:
        name = _contents(atom.val) if isinstance(atom, Literal) else numbers.setdefault(atom, len(numbers))
        return name, str(atom.aval)

    def parameter(value: Any) -> Any:
        if hasattr(value, "eqns"):
            digest, inner = _fingerprint(value)
            callbacks.extend(inner)
            return digest
        if isinstance(value, tuple | list):
            return list(map(parameter, value))
        return _contents(value) if isinstance(value, np.ndarray | jax.Array) else repr(value)

    jaxpr = getattr(program, "jaxpr", program)
    parts = [*map(_contents, getattr(program, "consts", ())), *map(variable, [*jaxpr.constvars, *jaxpr.invars])]
    for equation in jaxpr.eqns:
        settings = {name: parameter(value) for name, value in sorted(equation.params.items())}
        parts.append((equation.primitive.name, [settings, *map(variable, [*equation.invars, *equation.outvars])]))
        if "callback" in equation.params:
            callbacks.append(equation.params["callback"])
    text = without_addresses(repr([*parts, *map(variable, jaxpr.outvars)]))
    return _SEEN.setdefault(program, (hashlib.sha256(text.encode()).hexdigest(), tuple(callbacks)))


def _contents(value: Any) -> str:
    return hashlib.sha256(np.asarray(jax.random.key_data(value) if is_key(value) else value).tobytes()).hexdigest()

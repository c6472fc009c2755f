"""Where a kernel runs: in NumPy on the host, or compiled."""

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxreg.base.branches import skipped_here
from jaxreg.base.columns import Columns, dense

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

# Beside an accelerator, host data up to this size are done sooner than they are moved, let alone compiled for.
MOST_HOST_CELLS = 2**22


def known(flag: Any) -> bool | None:
    """The flag's value, or None under `jit` and `vmap`. Values are still seen under an eager `grad`."""
    try:
        return bool(flag)
    except jax.errors.ConcretizationTypeError:
        return None


def is_traced(tree: Any) -> bool:
    return any(type(leaf) is not np.ndarray and isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def on_cpu() -> bool:
    device = jax.default_device.value
    return (getattr(device, "platform", device) or jax.default_backend()) == "cpu"


def on_host(tree: Any) -> bool:
    """Whether NumPy can read every leaf in place, and no accelerator would gain by taking over."""
    if not in_host_memory(tree):
        return False
    return on_cpu() or sum(getattr(leaf, "size", 1) for leaf in jax.tree.leaves(tree)) <= MOST_HOST_CELLS


def in_host_memory(tree: Any) -> bool:
    return all(type(leaf) is np.ndarray or _in_host_memory(leaf) for leaf in jax.tree.leaves(tree))


def _in_host_memory(leaf: Any) -> bool:
    if isinstance(leaf, jax.core.Tracer):
        return False
    return not isinstance(leaf, jax.Array) or [device.platform for device in leaf.devices()] == ["cpu"]


def accelerator_memory() -> int:
    """The bytes that JAX may take on one device."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 2**33)


def gathered(array: Any) -> Any:
    """JAX gathers along automatic mesh axes by itself, but refuses to along explicit ones."""
    sharding = jax.typeof(array).sharding if isinstance(array, jax.Array) else None
    if sharding is None or not sharding.mesh.explicit_axes:
        return array
    mesh = sharding.mesh if is_traced(array) else array.sharding.mesh
    return jax.reshard(array, jax.NamedSharding(mesh, jax.P()))


def to_numpy(tree: T) -> T:
    """Random keys have no NumPy form, and stay as they are. So do `Columns`."""
    if all(type(leaf) is np.ndarray for leaf in jax.tree.leaves(tree)):
        return tree
    return jax.tree.map(lambda leaf: leaf if is_key(leaf) or isinstance(leaf, Columns) else np.asarray(leaf), tree)


def is_key(value: Any) -> bool:
    return isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def to_jax(tree: T) -> T:
    """Results are JAX arrays, whichever library computed them."""
    leaves = jax.tree.leaves(tree)
    with jax.core.eval_context():
        if len(leaves) > 2 and not any(isinstance(leaf, jax.Array) for leaf in leaves):
            return _put_together(tree)
        return jax.tree.map(lambda leaf: leaf if isinstance(leaf, jax.Array) else jax.device_put(leaf), tree)


@jax.jit
def _put_together(tree: T) -> T:
    """One dispatch costs less than one `device_put`, however many arrays it moves."""
    return jax.tree.map(jnp.copy, tree)


def host_or_compiled(kernel: Callable[..., T]) -> Callable[..., T]:
    """Run `kernel` on NumPy arrays when it can be, and under `jit` otherwise.

    NumPy has a symmetric product, needs no copy of its input and compiles nothing. Inside the kernel,
    arrays are all NumPy's or all tracers.
    """
    compiled = jax.jit(kernel)

    @functools.wraps(kernel)
    def run(*arguments: Any) -> T:
        if skipped_here():
            return kernel(*arguments)
        if not on_host(arguments):
            return compiled(*jax.tree.map(dense, arguments))
        # The context keeps concrete data concrete when the caller is itself being traced.
        with np.errstate(all="ignore"), jax.core.eval_context():
            return kernel(*to_numpy(arguments))

    return run


def has_float64() -> bool:
    return bool(jax.enable_x64.value)


def eagerly_unless_traced(arguments: Any) -> AbstractContextManager[Any]:
    """A context in which JAX computes on concrete `arguments` at once, even inside a caller's trace."""
    return nullcontext() if is_traced(arguments) else jax.core.eval_context()


def broadcasting(function: F) -> F:
    """jaxreg broadcasts and promotes as NumPy does, also for a caller who has made JAX strict about it."""

    @functools.wraps(function)
    def run(*arguments: Any, **keywords: Any) -> Any:
        if jax.numpy_rank_promotion.value == "allow" and jax.numpy_dtype_promotion.value == "standard":
            return function(*arguments, **keywords)
        with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
            return function(*arguments, **keywords)

    return run  # type: ignore[return-value]


@contextmanager
def requiring_jax(subject: str) -> Iterator[None]:
    """Around the tracing of a user's function, whose own error would name a tracer and not the cause."""
    try:
        yield
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise ValueError(
            f"{subject} must be written in JAX (jax.numpy, not numpy), with shapes and branches that do not "
            f"depend on the data. {str(error).splitlines()[0]}"
        ) from error

"""Running one condition's replicates in chunks, on every device."""

import functools
import os
from collections.abc import Iterator
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxreg.base.tracing import has_float64, on_cpu, to_numpy
from jaxreg.simulation.methods import DOUBTFUL, Function, Outcome, outcome, quick_outcome

Outcomes = dict[str, Outcome]

_CPU_CHUNK_BYTES = 2**25
_ACCELERATOR_CHUNK_BYTES = 2**32
_FEWEST_ON_DEVICE = 2**15  # Fewer replicates are summarised on the host sooner than that is compiled.


def host_memory() -> float:
    """In bytes; unlimited where the system does not say."""
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else np.inf


def replicate_key(key_data: Any, index: Any) -> jax.Array:
    return jax.random.fold_in(jax.random.wrap_key_data(key_data, impl="threefry2x32"), index)


def _replicate(key_data: Any, index: Any, sampler: Any, methods: list[Any], screen: bool) -> list[Outcome]:
    """Each method sees the same replicate, in the cheapest form that it can use. XLA drops the forms not used."""
    key = replicate_key(key_data, index)
    draw = {
        form: functools.cache(functools.partial(getattr(sampler, form), key)) for form in ("data", "rows", "reduced")
    }
    outcomes = []
    for method in methods:
        if isinstance(method, Function):
            outcomes.append(method.apply(draw["data"]()))
            continue
        data = draw["rows" if method.needs_rows else "reduced"]()
        outcomes.append((quick_outcome if screen else outcome)(method, data))
    return outcomes


_one = jax.jit(_replicate, static_argnums=4)


@functools.cache
def _kernel(devices: tuple[Any, ...], size: int, screen: bool) -> Any:
    """`size` replicates on each device. Every process receives all the results."""

    def lanes(key_data: Any, start: Any, sampler: Any, methods: list[Any]) -> list[Outcome]:
        first = start if len(devices) == 1 else start + size * jax.lax.axis_index("lanes").astype(np.uint32)
        indices = first + np.arange(size, dtype=np.uint32)
        return jax.vmap(lambda index: _one(key_data, index, sampler, methods, screen))(indices)

    if len(devices) == 1:
        return jax.jit(lanes)
    mesh = Mesh(np.array(devices), ("lanes",))
    spread = jax.shard_map(
        lanes, mesh=mesh, in_specs=PartitionSpec(), out_specs=PartitionSpec("lanes"), check_vma=False
    )
    return jax.jit(spread, out_shardings=NamedSharding(mesh, PartitionSpec()))


@dataclass
class Runner:
    key_data: np.ndarray
    sampler: Any
    methods: dict[str, Any]
    replicates: int
    chunk: int | None

    def shapes(self) -> Outcomes:
        shapes = _one.eval_shape(self.key_data, np.uint32(0), self.sampler, list(self.methods.values()), True)
        return dict(zip(self.methods, shapes, strict=True))

    def lanes(self) -> int:
        """Replicates per device in one chunk."""
        devices, cost = jax.device_count(), self.sampler.working_bytes(list(self.methods.values()))
        if cost > host_memory():
            raise ValueError(f"One replicate needs about {cost / 2**30:,.0f} GiB, which does not fit in memory.")
        if self.chunk is not None:
            return -(-min(self.chunk, self.replicates) // devices)
        fitting = max(1, (_CPU_CHUNK_BYTES if on_cpu() else _ACCELERATOR_CHUNK_BYTES) // cost)
        # Powers of two, so that studies of similar length share a compiled kernel.
        return 1 << min(fitting.bit_length() - 1, ((self.replicates - 1) // devices).bit_length())

    def chunks(self, start: int = 0, to_host: bool = True) -> Iterator[Outcomes]:
        """Without `to_host`, large chunks stay on an accelerator."""
        devices, lanes = tuple(jax.devices()), self.lanes()
        arguments = (self.sampler, list(self.methods.values()))
        arguments = jax.device_put(arguments) if len(devices) == 1 else to_numpy(arguments)

        def launch(first: int, screen: bool) -> list[Outcome]:
            return _kernel(devices, lanes, screen)(self.key_data, np.uint32(first), *arguments)

        step = lanes * len(devices)
        stays = not to_host and not on_cpu() and has_float64() and step >= _FEWEST_ON_DEVICE
        pending = launch(start, True) if start < self.replicates else []
        for first in range(start, self.replicates, step):
            results, count = pending if stays else to_numpy(pending), min(step, self.replicates - first)
            # The devices work on the next chunk while the host deals with this one.
            pending = launch(first + step, True) if first + step < self.replicates else []
            if any((np.asarray(each.code)[:count] == DOUBTFUL).any() for each in results):
                results = list(map(_mended, *to_numpy((results, launch(first, False)))))
            if count < step:
                results = jax.tree.map(itemgetter(slice(count)), results)
            yield dict(zip(self.methods, results, strict=True))


def _mended(screened: Outcome, careful: Outcome) -> Outcome:
    """Only the doubtful replicates change, so that none depends on the others in its chunk."""
    doubtful = screened.code == DOUBTFUL
    return jax.tree.map(lambda quick, slow: np.where(doubtful, slow.T, quick.T).T, screened, careful)

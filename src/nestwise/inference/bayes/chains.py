"""Running chains until their draws can be trusted."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from nestwise import progress
from nestwise.arrays import Floats
from nestwise.engine.numerics.compiled import in_parallel

WARM_UP, FIRST_DRAWS, MOST_DRAWS = 200, 1000, 64_000  # per chain
LARGEST_R_HAT, SMALLEST_ESS = 1.01, 400
WORK_AT_ONCE = 10**8  # so that an interrupt is noticed
LANES = 4  # chains that run in the lanes of one vector
LIGHT = 20_000  # if a sweep costs more, its own units fill the lanes, and each chain has a thread


class BrokenChainError(ArithmeticError):
    """A chain has left the finite numbers."""


class Chain(Protocol):
    @property
    def cost(self) -> int:
        """Roughly the multiplications in one sweep."""

    def start(self, rng: np.random.Generator) -> Floats:
        """A random first state."""

    def run(self, rng: np.random.Generator, state: Floats, draws: int) -> Floats:
        """Advance ``state`` (any, chains), and return it after each sweep: (draws, any, chains)."""


def adequate(diagnostics: Floats) -> bool:
    return bool((diagnostics[:, 0] < LARGEST_R_HAT).all() and (diagnostics[:, 1:] >= SMALLEST_ESS).all())


def sample(sampler: Chain, chains: int, draws: int | None, seed: int | None) -> Iterator[Floats]:
    """The draws (chains, draws, any). Unless their number is given, twice as many follow for as long as are wanted."""
    lanes = LANES if sampler.cost < LIGHT else 1
    generators = np.random.default_rng(seed or 0).spawn(-(-chains // lanes))
    groups = [(rng, np.column_stack([sampler.start(rng) for _ in range(lanes)])) for rng in generators]

    def run(size: int) -> Floats:
        parts = in_parallel(lambda group: sampler.run(group[0], group[1], size).transpose(2, 0, 1), groups)
        return np.concatenate(parts)[:chains]

    def advance(n: int) -> Floats:
        parts = []
        step = max(1, WORK_AT_ONCE // (sampler.cost * chains))
        for done in range(0, n, step):
            progress.step(f"Sampling: {done:,} of {n:,} draws")
            parts.append(run(min(step, n - done)))
            if not np.isfinite(parts[-1][:, -1]).all():
                raise BrokenChainError
        return np.concatenate(parts, axis=1)

    kept = advance(WARM_UP + (draws or FIRST_DRAWS))[:, WARM_UP:]
    yield kept
    while not draws and kept.shape[1] < MOST_DRAWS:
        kept = np.concatenate([kept, advance(kept.shape[1])], axis=1)
        yield kept

"""Many independent fits: here while that is quicker, and otherwise on every core."""

import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from nestwise import progress
from nestwise.engine.numerics.compiled import cores

Item = TypeVar("Item")
Result = TypeVar("Result")

WORTH_PROCESSES = 4.0  # seconds of work left that repay starting them
_POOLS = ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMEXPR", "NUMBA")
ENVIRONMENT = {  # of a worker process: one thread, and no progress of its own
    **{f"{pool}_NUM_THREADS": "1" for pool in _POOLS},
    "VECLIB_MAXIMUM_THREADS": "1",
    "NESTWISE_THREADS": "1",
    "NESTWISE_PROGRESS": "0",
    "PYTHONHASHSEED": "0",
}


def spread(function: Callable[[Item], Result], items: Sequence[Item], what: str) -> list[Result]:
    """``function`` of each item, in order. The results do not depend on where it ran."""
    results: list[Result] = []
    durations = [0.0, 0.0]
    with progress.shown():
        for item in items:
            left = len(items) - len(results)
            if cores() > 1 and left > 1 and min(durations[-2:]) * left > WORTH_PROCESSES:
                break
            progress.step(f"{what}: {len(results)} of {len(items)}")
            started = time.monotonic()
            with progress.silenced():
                results.append(function(item))
            durations.append(time.monotonic() - started)
        if rest := items[len(results) :]:
            from loky import get_reusable_executor

            executor = get_reusable_executor(cores(), env=ENVIRONMENT)
            try:
                # Not executor.map: an interrupt cancels its futures, and the shutdown then fails on them.
                size = max(1, len(rest) // (20 * cores()))
                chunks = (rest[first : first + size] for first in range(0, len(rest), size))
                for future in [executor.submit(_each, function, chunk) for chunk in chunks]:
                    results += future.result()
                    progress.step(f"{what}: {len(results)} of {len(items)}")
            except BaseException:
                executor.shutdown(wait=False, kill_workers=True)
                raise
    return results


def _each(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    return [function(item) for item in items]

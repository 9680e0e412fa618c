"""Random streams that depend on what is drawn, never on when or where."""

import hashlib
import io
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cloudpickle
import numpy as np


class Stream:
    """The randomness of one generator call, or of one method, in one replication of one condition."""

    def __init__(self, seed: int, condition: str, replication: int, method: str = "") -> None:
        digest = hashlib.sha256(f"{seed}\n{condition}\n{replication}\n{method}".encode()).digest()
        self._entropy = int.from_bytes(digest[:16], "little")
        self.seed = int.from_bytes(digest[16:20], "little") >> 1  # fits any library's seed argument
        self._global = int.from_bytes(digest[20:24], "little")

    def rng(self) -> np.random.Generator:
        return np.random.Generator(np.random.PCG64(self._entropy))

    def seed_globals(self) -> None:
        """Make code that draws from NumPy's or Python's global generator repeat too."""
        np.random.seed(self._global)  # noqa: NPY002
        random.seed(self._global)


@contextmanager
def globals_restored() -> Iterator[None]:
    """Leave the global generators as they were."""
    numpy_state = np.random.get_state()  # noqa: NPY002
    python_state = random.getstate()
    try:
        yield
    finally:
        np.random.set_state(numpy_state)  # noqa: NPY002
        random.setstate(python_state)


def global_generators() -> tuple[Any, Any]:
    """The objects behind the functions of ``np.random`` and of ``random``."""
    return np.random.get_state.__self__, random.getstate.__self__  # type: ignore[attr-defined]


def pickled(design: object) -> bytes:
    """For a worker, where whatever draws from a global generator must draw from the worker's, which is seeded.

    A SciPy distribution holds that generator. With a copy of it, every worker would draw the same data.
    """
    out = io.BytesIO()
    _Pickler(out).dump(design)
    return out.getvalue()


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        for position, generator in enumerate(global_generators()):
            if value is generator:
                return _global_generator, (position,)
        return super().reducer_override(value)


def _global_generator(position: int) -> Any:
    return global_generators()[position]

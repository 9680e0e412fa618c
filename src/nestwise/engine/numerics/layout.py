"""Named blocks of parameters, laid end to end."""

from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from nestwise.arrays import Bools, Floats

Blocks = dict[str, Floats]  # named parameter arrays, each with a leading axis of starts


@dataclass(frozen=True)
class Layout:
    shapes: dict[str, tuple[int, ...]]

    @cached_property
    def places(self) -> dict[str, slice]:
        ends = np.cumsum([prod(shape) for shape in self.shapes.values()]).tolist()
        return {name: slice(a, b) for name, a, b in zip(self.shapes, [0, *ends], ends, strict=False)}

    @cached_property
    def size(self) -> int:
        return sum(prod(shape) for shape in self.shapes.values())

    def split(self, theta: Floats) -> Blocks:
        """Views of the blocks of theta (starts, size)."""
        return {name: theta[:, at].reshape(len(theta), *self.shapes[name]) for name, at in self.places.items()}

    def join(self, blocks: Blocks, starts: int) -> Floats:
        """Blocks are broadcast, and absent ones are zero."""
        theta = np.zeros((starts, self.size))
        for name, view in self.split(theta).items():
            view[...] = blocks.get(name, 0.0)
        return theta

    def mask(self, *names: str) -> Bools:
        """(size,): which coordinates lie in the named blocks."""
        return self.join(dict.fromkeys(names, np.ones(1)), 1)[0] > 0

"""Which classes feel each cluster-level term of a growth model."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nestwise.arrays import Bools, Floats, Ints
from nestwise.data.frame import Columns
from nestwise.engine.curves import Reach
from nestwise.engine.effects import Factor
from nestwise.engine.layout import Blocks
from nestwise.errors import InputError
from nestwise.inference.parameters import Parameters
from nestwise.models.labels import Labels
from nestwise.models.linear import RandomPart


@dataclass(frozen=True, eq=False)
class ClusterEffects:
    """A term has one effect, or one per class if it is "separate"."""

    part: RandomPart
    kinds: tuple[Any, ...]  # per term: "shared", "scaled", "separate" or a list of classes
    term: Ints  # of each effect
    reach: Reach

    @classmethod
    def prepare(
        cls, part: RandomPart, asked: dict[str, Any], classes: int, root: Floats, information: float
    ) -> "ClusterEffects":
        """``root`` is that of the one-class covariance, in the engine's basis."""
        if asked and not part.names:
            raise InputError(
                "cluster_effects needs cluster-level random terms in the formula, such as (time | school)."
            )
        kinds = _kinds(part, asked, classes)
        felt = [_felt(kind, classes) for kind in kinds]
        pattern: Floats = np.hstack([np.empty((classes, 0)), *felt])
        term = np.repeat(np.arange(len(kinds)), [own.shape[1] for own in felt])
        factor = Factor(tuple(part.factor.blocks[t] for t in term))
        to_terms = np.linalg.inv(part.transform)[:, term]
        # Effects are standardised by their own design, averaged over the classes.
        together = pattern.T @ pattern / classes
        gram = to_terms.T @ to_terms * together * np.equal.outer(factor.blocks, factor.blocks)
        from_normal = np.linalg.inv(np.linalg.cholesky(gram)).T
        overlap = together / np.sqrt(np.outer(together.diagonal(), together.diagonal()))
        start = np.linalg.solve(from_normal, (part.transform @ root)[term])
        shrunk = start @ start.T if overlap.all() else start @ start.T * (0.6 + 0.4 * np.eye(len(term)))
        start = factor.pick(np.linalg.cholesky(shrunk + np.eye(len(term)) * (1e-2 if classes > 1 else 1e-6)))
        scaled = np.array([kinds[t] == "scaled" for t in term], bool)
        return cls(part, kinds, term, Reach(factor, pattern, scaled, to_terms, from_normal, start, information))

    def roles(self) -> Floats:
        """Lists of classes give them different roles."""
        listed = self.reach.pattern[:, [isinstance(self.kinds[t], list) for t in self.term]]
        return listed @ 2.0 ** np.arange(listed.shape[1])

    def add_parameters(self, found: Parameters, blocks: Blocks, unit: float, labels: Labels) -> None:
        reach, level, names = self.reach, self.part.level, self.part.names
        loadings = reach.loadings(blocks)
        largest = loadings[:, np.abs(loadings[0]).argmax(axis=0), np.arange(len(self.term))]
        shown: list[tuple[int, Any]] = []
        for t, kind in enumerate(self.kinds):
            first = int(np.searchsorted(self.term, t))
            shown += [(first + k, name) for name, k in labels.items()] if kind == "separate" else [(first, None)]
        order, classes = [effect for effect, _ in shown], [name for _, name in shown]
        root = (unit * largest[..., None] * reach.root(blocks))[:, order]
        terms = [names[self.term[e]] for e in order]
        free = reach.factor.pattern
        found.add_covariance(root, terms, free, len(level), classes, group=level.name)
        for effect, t in enumerate(self.term):
            if self.kinds[t] in ("shared", "separate"):
                continue
            for name, k in labels.items():
                relative = loadings[:, k, effect] / largest[:, effect] * (np.nan if self._absent(blocks)[effect] else 1)
                found.add("loading", relative, group=level.name, latent_class=name, term=names[t])

    def _absent(self, blocks: Blocks) -> Bools:
        """The effects that have no variance, and so no loadings."""
        return self.reach.scaled & ~self.reach.root(blocks)[0].any(axis=1)

    def notes_on_loadings(self, blocks: Blocks) -> list[str]:
        return [
            f"The {self.part.names[t]} effect of {self.part.level.name} has no variance, so its loadings are blank."
            for t in self.term[self._absent(blocks)]
        ]

    def notes_on_origins(self, columns: Columns) -> list[str]:
        """A slope's effect pivots where its variable is 0. That matters unless the intercept's reaches alike."""
        part, notes = self.part, []
        intercept = self.kinds[part.names.index("Intercept")] if "Intercept" in part.names else None
        pivoting = [t for t, kind in enumerate(self.kinds) if kind == "scaled" or kind not in ("shared", intercept)]
        if not pivoting:
            return []
        matrix = np.vstack([design.matrix(columns) for design in part.designs])  # (terms, rows)
        for t in pivoting:
            name, low, high = part.names[t], matrix[t].min(), matrix[t].max()
            if name != "Intercept" and max(low, -high) > high - low:
                notes.append(
                    f"{name} runs from {low:g} to {high:g}, but a cluster's effect on its slope is taken to part the "
                    f"classes from {name} = 0 on. So far from the data, that distorts the loadings and the value "
                    f"added. Centre {name} at the first wave."
                )
        return notes

    def felt(self, blocks: Blocks, name: str) -> Floats:
        """A term's effect in each class per unit of v, in the engine's units: (starts, classes, effects)."""
        own = self.term == self.part.names.index(name)
        return self.reach.loadings(blocks)[..., own] @ self.reach.root(blocks)[:, own]


def _kinds(part: RandomPart, asked: dict[str, Any], classes: int) -> tuple[Any, ...]:
    """Each term's kind: the one asked for, or its default."""
    for name, kind in asked.items():
        part.position(name)  # refuses an unknown term
        if isinstance(kind, list) and not (kind and set(kind) <= set(range(1, classes + 1))):
            raise InputError(f"cluster_effects lists {kind} for {name!r}, but the classes are 1 to {classes}.")
    if classes == 1:
        return ("shared",) * len(part.names)
    return tuple(asked.get(name, "shared" if name == "Intercept" else "scaled") for name in part.names)


def _felt(kind: Any, classes: int) -> Floats:
    """Which classes feel each of a term's effects: (classes, effects)."""
    if kind == "separate":
        return np.eye(classes)
    if isinstance(kind, list):
        return np.isin(np.arange(1, classes + 1), kind)[:, None]
    return np.ones((classes, 1))

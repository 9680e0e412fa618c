"""Which classes feel each cluster-level term of a growth model."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from nestwise.arrays import Bools, Floats, Ints
from nestwise.data.formula.typical import Typical, numeric_values
from nestwise.data.frame import Columns
from nestwise.data.learnt import recall
from nestwise.data.survey.weights import Weighting
from nestwise.engine.densities.growth.density import ClassLoadings
from nestwise.engine.linear.absorption import CholeskyPattern
from nestwise.engine.numerics.layout import Blocks, Layout
from nestwise.errors import InputError
from nestwise.inference.model import Effect
from nestwise.models.linear import RandomPart
from nestwise.models.mixtures.labels import Labels
from nestwise.notes import Code, Note
from nestwise.parameters.blocks import (
    Block,
    Computed,
    Covariance,
    places_of,
)
from nestwise.parameters.names import Label


@dataclass(frozen=True, eq=False)
class ClusterEffects:
    """A term has one effect, or one per class if it is "separate"."""

    part: RandomPart
    kinds: tuple[Any, ...]  # per term: "shared", "scaled", "separate" or a list of classes
    term: Ints  # of each effect
    class_loadings: ClassLoadings
    pivots: Floats  # per term: the value of its column at which its effect is zero in every class

    @classmethod
    def prepare(
        cls,
        part: RandomPart,
        asked: dict[str, Any],
        classes: int,
        root: Floats,
        information: float,
        weighting: Weighting,
    ) -> "ClusterEffects":
        """``root`` is that of the one-class covariance, in the engine's basis."""
        if asked and not part.names:
            raise InputError(
                "cluster_effects needs cluster-level random terms in the formula, such as (time | school)."
            )
        kinds = _kinds(part, asked, classes)
        patterns = [_loading_pattern(kind, classes) for kind in kinds]
        pattern: Floats = np.hstack([np.empty((classes, 0)), *patterns])
        term = np.repeat(np.arange(len(kinds)), [own.shape[1] for own in patterns])
        factor = CholeskyPattern(tuple(part.factor.blocks[t] for t in term))
        pivots = recall(weighting.sample.frame, ClusterEffects)
        if pivots is None:
            pivots = _pivots(part, kinds, weighting)
        pivoting = _pivoting(part, pivots)
        to_terms = np.linalg.solve(part.transform, pivoting)[:, term]
        # Effects are standardised by their own design, averaged over the classes.
        together = pattern.T @ pattern / classes
        gram = to_terms.T @ to_terms * together * np.equal.outer(factor.blocks, factor.blocks)
        from_normal = np.linalg.inv(np.linalg.cholesky(gram)).T
        overlap = together / np.sqrt(np.outer(together.diagonal(), together.diagonal()))
        start = np.linalg.solve(from_normal, np.linalg.solve(pivoting, part.transform @ root)[term])
        shrunk = start @ start.T if overlap.all() else start @ start.T * (0.6 + 0.4 * np.eye(len(term)))
        start = factor.pick(np.linalg.cholesky(shrunk + np.eye(len(term)) * (1e-2 if classes > 1 else 1e-6)))
        scaled = np.array([kinds[t] == "scaled" for t in term], bool)
        return cls(
            part, kinds, term, ClassLoadings(factor, pattern, scaled, to_terms, from_normal, start, information), pivots
        )

    def roles(self) -> Floats:
        """Lists of classes give them different roles."""
        listed = self.class_loadings.pattern[:, [isinstance(self.kinds[t], list) for t in self.term]]
        return listed @ 2.0 ** np.arange(listed.shape[1])

    def blocks(self, layout: Layout, unit: float, labels: Labels) -> list[Block]:
        """Variances are those of the effects in the class that feels each most, and loadings are relative to it."""
        level = self.part.level
        names = self.part.names
        places = places_of(layout)
        loading_places = places["loadings"].ravel()
        shown: list[tuple[int, Any]] = []
        for t, kind in enumerate(self.kinds):
            first = int(np.searchsorted(self.term, t))
            shown += [(first + k, name) for name, k in labels.items()] if kind == "separate" else [(first, None)]
        order = [effect for effect, _ in shown]
        covariance = Covariance.of(
            [names[self.term[effect]] for effect in order],
            places["cluster_root"],
            self.class_loadings.factor,
            unit * self.class_loadings.from_normal[order],
            Label("variance", level.name, units=len(level)),
            classes=[name for _, name in shown],
            scale=(partial(self._largest, layout, order), loading_places),
            anchored=bool(len(loading_places)),
        )
        loaded = [effect for effect, t in enumerate(self.term) if self.kinds[t] not in ("shared", "separate")]
        loading_labels = [
            Label("loading", level.name, name, term=names[self.term[effect]])
            for effect in loaded
            for name in labels.names
        ]
        relative = partial(self._relative, layout, loaded, list(labels.order))
        absolute = partial(self._absolute, loaded, list(labels.order))
        return [covariance, Computed(loading_labels, loading_places, relative, inverse=absolute, anchored=True)]

    def _absolute(self, effects: list[int], order: list[int], values: Floats) -> Floats:
        """The loadings that are parameters, from all that are shown."""
        by_class = values.reshape(len(effects), len(order)).T[np.argsort(order)]
        return by_class[:, self.class_loadings.scaled[effects]].ravel()

    def _largest(self, layout: Layout, effects: list[int], theta: Floats) -> Floats:
        """Each effect's loading in the class that feels it most at the first point: (batch, effects)."""
        loadings = self.class_loadings.loadings(layout.split(theta))[:, :, effects]
        return loadings[:, np.abs(loadings[0]).argmax(axis=0), np.arange(len(effects))]

    def _relative(self, layout: Layout, effects: list[int], order: list[int], theta: Floats) -> Floats:
        blocks = layout.split(theta)
        loadings = self.class_loadings.loadings(blocks)[:, order][:, :, effects]
        largest = np.where(self._absent(blocks)[effects], np.nan, self._largest(layout, effects, theta))
        return (loadings / largest[:, None]).mT.reshape(len(theta), -1)

    def _absent(self, blocks: Blocks) -> Bools:
        """The effects that have no variance, and so no loadings."""
        return self.class_loadings.scaled & ~self.class_loadings.root(blocks)[0].any(axis=1)

    def notes_on_loadings(self, blocks: Blocks) -> list[Note]:
        return [
            Note(
                Code.BLANK_LOADINGS,
                f"The {self.part.names[t]} effect of {self.part.level.name} has no variance, so its loadings are "
                "blank.",
                self.part.names[t],
            )
            for t in self.term[self._absent(blocks)]
        ]

    def facts(self) -> list[tuple[str, str]]:
        moved = [f"{name} = {pivot:g}" for name, pivot in zip(self.part.names, self.pivots, strict=True) if pivot]
        if not moved:
            return []
        text = f"those on slopes build up from {', '.join(moved)}, so their intercept variance is given at that point"
        return [(f"Effects of {self.part.level.name}", text)]

    def notes_on_origins(self, columns: Columns) -> list[Note]:
        """A slope that is not correlated with an intercept turns where its variable is 0, as the formula says."""
        part = self.part
        at_zero = [t for t in _reaching_apart(part, self.kinds) if not _with_intercept(part, t)]
        if not at_zero:
            return []
        matrix = np.vstack([design.matrix(columns) for design in part.designs])  # (terms, rows)
        notes = []
        for t in at_zero:
            name = part.names[t]
            low, high = matrix[t].min(), matrix[t].max()
            if max(low, -high) > high - low:
                notes.append(
                    Note(
                        Code.DISTANT_ORIGIN,
                        f"{name} runs from {low:g} to {high:g}, but the formula has a cluster's effect on its slope "
                        f"start from {name} = 0. So far from the data, that distorts the loadings and the value "
                        f"added. Centre {name} at the first wave, or write ({name} | {part.level.name}).",
                        name,
                    )
                )
        return notes

    def on_class(self, blocks: Blocks, wanted: Effect, weighting: Weighting, labels: Labels) -> tuple[Floats, str]:
        """An effect per unit of v (starts, effects), in the engine's units, and a remark on whose it is."""
        weights = self.part.combination(wanted, weighting)
        if wanted.at is not None:
            weights = weights @ _pivoting(self.part, self.pivots)
        by_class = (self.class_loadings.loadings(blocks) * weights[self.term]) @ self.class_loadings.root(blocks)
        by_class = by_class[:, list(labels.order)]
        strength = np.linalg.norm(by_class[0], axis=1)
        asked = wanted.latent_class
        chosen = int(strength.argmax()) if asked is None else labels.position(asked)
        if all(kind == "shared" for kind, weight in zip(self.kinds, weights, strict=True) if weight):
            return by_class[:, chosen], ""
        name = labels.names[chosen]
        if strength.any() and not strength[chosen]:
            raise InputError(f"In this model class {name} does not feel the {wanted.term!r} effect.")
        reason = ", which feels them most" if asked is None else ""
        return by_class[:, chosen], f"These are the effects on class {name}{reason}."


def _reaching_apart(part: RandomPart, kinds: tuple[Any, ...]) -> list[int]:
    """The slopes whose effects reach the classes otherwise than the intercept's, so that their origin matters."""
    of_intercept = dict(zip(part.names, kinds, strict=True)).get("Intercept")
    slopes = [t for t, name in enumerate(part.names) if name != "Intercept"]
    return [t for t in slopes if kinds[t] == "scaled" or kinds[t] not in ("shared", of_intercept)]


def _with_intercept(part: RandomPart, term: int) -> bool:
    blocks = dict(zip(part.names, part.factor.blocks, strict=True))
    return blocks.get("Intercept") == part.factor.blocks[term]


def _pivots(part: RandomPart, kinds: tuple[Any, ...], weighting: Weighting) -> Floats:
    """A cluster's effect on growth builds up from the first wave, wherever time has its zero.

    That is the median of the persons' earliest times. Variables that are constant within persons stand at their means,
    and categories at their reference.
    """
    pivots = np.zeros(len(part.names))
    turning = [t for t in _reaching_apart(part, kinds) if _with_intercept(part, t)]
    if not turning:
        return pivots
    sample = weighting.sample
    numbers = numeric_values(part.designs, sample.columns)
    persons = sample.levels[0]
    first_wave = {
        name: np.quantile(np.minimum.reduceat(values, persons.offsets[:-1]), 0.5, method="lower")
        for name, values in numbers.items()
        if not persons.is_constant(values)
    }
    there = Typical(sample.columns, weighting.of_rows, first_wave).effect(part.designs, "Intercept")
    columns = [column for design in part.designs for column in design.columns]
    numeric = [t for t in turning if set(columns[t].inputs) <= set(numbers)]
    pivots[numeric] = there[numeric]
    return pivots


def _pivoting(part: RandomPart, pivots: Floats) -> Floats:
    """From the effects around the pivots to those around zero: (terms, terms)."""
    return np.eye(len(pivots)) - np.outer([name == "Intercept" for name in part.names], pivots)


def _kinds(part: RandomPart, asked: dict[str, Any], classes: int) -> tuple[Any, ...]:
    """Each term's kind: the one asked for, or its default."""
    for name, kind in asked.items():
        part.require_term(name)
        if isinstance(kind, list) and not (kind and set(kind) <= set(range(1, classes + 1))):
            raise InputError(f"cluster_effects lists {kind} for {name!r}, but the classes are 1 to {classes}.")
    if classes == 1:
        return ("shared",) * len(part.names)
    return tuple(asked.get(name, "shared" if name == "Intercept" else "scaled") for name in part.names)


def _loading_pattern(kind: Any, classes: int) -> Floats:
    """Which classes feel each of a term's effects: (classes, effects)."""
    if kind == "separate":
        return np.eye(classes)
    if isinstance(kind, list):
        return np.isin(np.arange(1, classes + 1), kind)[:, None]
    return np.ones((classes, 1))

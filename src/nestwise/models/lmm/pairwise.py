"""The two-level linear mixed model, by weighted pairwise likelihood."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from nestwise.arrays import Floats
from nestwise.data.formula.basis import whiten
from nestwise.data.survey.description import NO_SURVEY
from nestwise.data.survey.weights import Tiers, Weighting
from nestwise.engine.linear.hierarchy import gram
from nestwise.engine.linear.nested import Nested
from nestwise.engine.linear.pairs import Cells, Pairs
from nestwise.engine.optimise.optimum import Optimum
from nestwise.errors import InputError, count
from nestwise.inference.model import Kind
from nestwise.models.linear import Linear
from nestwise.models.lmm.model import LinearMixedModel
from nestwise.notes import Code, Note

MOST_PAIRS = 5_000_000  # of cells; only random slopes make many


@dataclass(frozen=True, eq=False)
class PairwiseModel(LinearMixedModel):
    cells: Cells = field(kw_only=True)
    divisors: Floats = field(kw_only=True)  # (clusters,) of the weights of their pairs

    @classmethod
    def prepare(cls, linear: Linear) -> "PairwiseModel":
        if len(linear.random) != 1:
            raise InputError("Pairwise likelihood is for two-level models: give exactly one grouping.")
        paired = np.repeat(linear.sample.levels[0].sizes > 1, linear.sample.levels[0].sizes)
        if not paired.all() and np.linalg.eigvalsh(gram(linear.x, paired[None] / len(paired)))[0].min(initial=1) < 1e-8:
            kept = linear.fixed.matrix(linear.sample.columns)[:, paired]
            whiten(kept, linear.fixed.names, "the formula: pairwise likelihood cannot use clusters of one row")
        cells = Cells.of(linear.hierarchy)
        if cells.partners.sum() > MOST_PAIRS:
            raise InputError(
                f"The random slopes take so many values that {cells.partners.sum():,} kinds of pair would be needed, "
                f"and the limit is {MOST_PAIRS:,}. Round those predictors, or use method='ml'."
            )
        scale = (linear.sample.survey or NO_SURVEY).scale
        if scale == "effective":
            raise InputError("Pairwise likelihood does not scale weights to an effective size. Leave scale out.")
        # A row is in n − 1 pairs. Undivided, a cluster would count by the square of its size.
        partners = np.maximum(linear.sample.levels[0].sizes - 1, 1)
        divisors = np.ones(len(partners)) if scale == "raw" else partners
        return cls(Weighting.of(linear.sample, "raw"), linear, cells=cells, divisors=divisors)

    @property
    def kind(self) -> Kind:
        return "pairwise"

    def objective(self, tiers: Tiers) -> Pairs:
        of_rows, of_clusters = tiers
        return Pairs(self.linear.hierarchy, self.cells, [of_rows, of_clusters / self.divisors])

    @cached_property
    def likelihood(self) -> Nested:
        return Nested(self.linear.hierarchy, Weighting.of(self.sample, "cluster").tiers)

    def refit(self, optimum: Optimum, tiers: Tiers) -> Floats:
        step = max(1, 2**22 // (self.cells.partners.sum() * len(self.cells.columns)))
        batches = ([tier[first : first + step] for tier in tiers] for first in range(0, len(tiers[0]), step))
        return np.concatenate([super(PairwiseModel, self).refit(optimum, batch) for batch in batches])

    @property
    def objective_scale(self) -> float:
        assert isinstance(self.engine, Pairs)
        return float(self.engine.scale[0, 0])

    def loglik(self, optimum: Optimum) -> float:
        return super().loglik(optimum) / self.objective_scale

    def facts(self, optimum: Optimum) -> list[tuple[str, str]]:
        divided = (self.divisors > 1).any()
        return [("Pairs", "each cluster's are divided by its size less one" if divided else "all at full weight")]

    def notes(self, optimum: Optimum) -> list[Note]:
        notes = super().notes(optimum)
        if alone := int((self.sample.levels[0].sizes == 1).sum()):
            clusters = count(alone, "cluster has", "clusters have")
            notes.append(Note(Code.NO_PAIRS, f"{clusters} one row, and so no pair to add to the pairwise likelihood."))
        return notes

"""New outcomes for new predictors, in the user's units.

Each kind is called with a sample, each person's cluster class and class, and a random generator. It returns
the columns that it drew, in the order of the sample's rows.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from scipy.special import expit

from nestwise.arrays import Floats, Ints
from nestwise.data.formula.design import Design, random_blocks
from nestwise.data.formula.terms import Formula
from nestwise.data.frame import Columns, plain
from nestwise.data.sample import Sample
from nestwise.studies.planning.membership import choose
from nestwise.studies.planning.values import Values, distribution


def random_designs(formula: Formula, sample: Sample) -> dict[str, list[Design]]:
    """By level, for those that have random terms."""
    found: dict[str, list[Design]] = {}
    for part in formula.random:
        found.setdefault(":".join(part.group), []).extend(block.design for block in random_blocks(part, sample.columns))
    return found


@dataclass(frozen=True, eq=False)
class Regression:
    """The outcome of ``lmm``, ``glmm`` or ``growth``."""

    outcome: str
    fixed: Design
    coefficients: Floats  # (cluster classes, classes, columns)
    random: dict[str, tuple[list[Design], Floats]]  # by level; the array is (classes, terms, draws)
    residual_sd: dict[str | None, Floats]  # by value of residual_by, then by class
    options: dict[str, str]  # family, trials, offset and residual_by, where the model has them

    @classmethod
    def of(
        cls, formula: Formula, sample: Sample, values: Values, options: Mapping[str, Any], shape: tuple[int, ...]
    ) -> "Regression":
        ms, ks = (range(1, n + 1) for n in shape)
        fixed = Design.learn(formula.fixed, sample.columns)[0]
        beta = np.reshape([values.get("fixed", t, k=k, m=m) for m, k, t in product(ms, ks, fixed.names)], (*shape, -1))
        random = {}
        for group, designs in random_designs(formula, sample).items():
            terms = [name for design in designs for name in design.names]
            if sample.persons and group == sample.persons.name:
                random[group] = designs, np.array([values.root(group, [(t, None) for t in terms], k) for k in ks])
            else:
                random[group] = designs, values.reach(group, terms, len(ks))
        waves = [row.term for row in values.table if row.block == "residual"]
        sd = {wave: np.sqrt([values.get("residual", wave, k=k) for k in ks]) for wave in waves}
        kept = {name: options[name] for name in ("family", "trials", "offset", "residual_by") if options.get(name)}
        return cls(formula.outcome.text, fixed, beta, random, sd, kept)

    def __call__(self, sample: Sample, m: Ints, k: Ints, rng: np.random.Generator) -> dict[str, Any]:
        columns, options = sample.columns, self.options
        m, k = (np.repeat(own, sample.persons.sizes) if sample.persons else own for own in (m, k))
        eta = (self.coefficients[m, k] * self.fixed.matrix(columns).T).sum(axis=1)
        for level in sample.levels:
            if level.name not in self.random:
                continue
            designs, reach = self.random[level.name]
            draws = np.repeat(rng.standard_normal((len(level), reach.shape[2])), level.sizes, axis=0)
            eta += np.einsum("tn,ntd,nd->n", np.vstack([d.matrix(columns) for d in designs]), reach[k], draws)
        if "offset" in options:
            eta += columns.numbers(options["offset"])
        if options.get("family") == "poisson":
            return {self.outcome: rng.poisson(np.exp(eta))}
        if "family" in options:
            trials = columns.numbers(options["trials"]).astype(int) if "trials" in options else 1
            return {self.outcome: rng.binomial(trials, expit(eta))}
        return {self.outcome: eta + self._residual_sd(columns, k) * rng.standard_normal(len(eta))}

    def _residual_sd(self, columns: Columns, k: Ints) -> Floats:
        if "residual_by" not in self.options:
            return self.residual_sd[None][k]
        codes, waves = columns.categories(self.options["residual_by"])
        return np.array([self.residual_sd[str(plain(wave))] for wave in waves])[codes, k]


@dataclass(frozen=True, eq=False)
class Answers:
    """The items of ``lca``. A person answers those that the resampled person did."""

    categorical: dict[str, tuple[list[Any], Floats]]  # the categories, and their probabilities by class
    continuous: dict[str, Floats]  # (mean and SD, classes)

    @classmethod
    def of(cls, coding: Any, values: Values, classes: int) -> "Answers":
        ks = range(1, classes + 1)
        categorical = {}
        for name, found in coding.categories.items():
            kinds = [plain(kind) for kind in found]
            table = np.array([[values.get("item", f"{name}={kind}", k=k) for kind in kinds] for k in ks])
            categorical[name] = kinds, distribution(table, f"probabilities of {name} in a class")
        continuous = {
            name: np.array(
                [[values.get("item_mean", name, k=k), values.get("item_variance", name, k=k) ** 0.5] for k in ks]
            ).T
            for name in coding.continuous
        }
        return cls(categorical, continuous)

    def __call__(self, sample: Sample, m: Ints, k: Ints, rng: np.random.Generator) -> dict[str, Any]:
        drawn = {name: np.array(kinds, object)[choose(p[k], rng)] for name, (kinds, p) in self.categorical.items()}
        drawn |= {name: rng.normal(mean[k], sd[k]) for name, (mean, sd) in self.continuous.items()}
        return {name: np.where(sample.columns.series(name).isna(), np.nan, own) for name, own in drawn.items()}

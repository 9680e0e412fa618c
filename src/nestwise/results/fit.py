"""The result of maximising a likelihood, on one data set or pooled over several."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Generic, Self

import numpy as np
import pandas as pd

from nestwise import progress
from nestwise.arrays import Floats
from nestwise.data.formula.design import Column
from nestwise.data.sample import Sample
from nestwise.data.survey.completions import completions
from nestwise.engine.linear.profiled import NoResidualError
from nestwise.engine.numerics.compiled import computing
from nestwise.engine.optimise.optimum import MOST_PARAMETERS, CollapseError
from nestwise.errors import InputError, count
from nestwise.inference import table
from nestwise.inference.covariance import Errors, Estimate, M, Quantities
from nestwise.inference.criteria import information_criteria
from nestwise.inference.effects import Predicted, predicted
from nestwise.inference.model import Effect, Model
from nestwise.inference.pooling import pool
from nestwise.inference.wald import wald_test
from nestwise.parameters.names import Parameters
from nestwise.report.summary import Table
from nestwise.results.result import Call, Result

FEW_CLUSTERS = 20
OPENING = 25  # notes that begin with the same so many characters say the same, with other numbers


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Result, Generic[M]):
    estimates: tuple[Estimate[M], ...]  # one per completed data set

    @classmethod
    def of(cls, call: Call, data: Any, prepare: Callable[[Any], M]) -> Self:
        """Fit the model that ``prepare`` makes of each completed data set."""
        survey = call.options.get("survey")
        estimates: list[Estimate[M]] = []
        with computing(), _statistical_causes():
            for frame in completions(data, survey):
                progress.step(f"Fitting data set {len(estimates) + 1}")
                model = prepare(frame)
                if estimates:
                    _require_same_units(estimates[0].model.sample, model.sample)
                like = (estimates[0].model, estimates[0].optimum) if estimates else None
                se = _errors(call.options.get("se"), model)
                estimates.append(Estimate.of(*model.solve(like), se))
        return cls(call, tuple(estimates))

    @property
    def model(self) -> M:
        return self.estimates[0].model

    @property
    def sample(self) -> Sample:
        return self.model.sample

    @property
    def _design_columns(self) -> dict[str, Column]:
        return self.model.design_columns

    @property
    def title(self) -> str:
        return self.model.title

    @property
    def loglik(self) -> float:
        return float(np.mean([e.model.loglik(e.optimum) * e.model.weighting.multiplier for e in self.estimates]))

    @property
    def n_params(self) -> int:
        return self.model.n_params(self.estimates[0].optimum)

    @property
    def converged(self) -> bool:
        return all(estimate.optimum.converged for estimate in self.estimates)

    @property
    def boundary(self) -> bool:
        """Whether any estimate is on a boundary, runs away, or is not identified."""
        found = self.quantities
        at_edge = table.on_boundary(found) | table.singular(found)
        return bool((at_edge | found.undetermined | np.isnan(found.values)).any())

    @property
    def criteria(self) -> dict[str, float]:
        weighting, sample = self.model.weighting, self.sample
        if self.model.kind == "pairwise" or (weighting.scaling == "raw" and weighting.survey.weight_columns):
            return {}
        return information_criteria(self.loglik, self.n_params, sample.n_persons, len(sample.top_rows) - 1)

    @cached_property
    def quantities(self) -> Quantities:
        """The parameters with their joint covariance."""
        with computing():
            return pool([estimate.parameters for estimate in self.estimates])

    def tidy_of(self, function: Callable[[Any, Floats], Parameters], level: float = 0.95) -> pd.DataFrame:
        with computing():
            return table.tidy(pool([e.propagate(partial(function, e.model)) for e in self.estimates]), level)

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        return table.tidy(self.quantities, level)

    def covariance(self) -> pd.DataFrame:
        """The covariance matrix of the estimates. Rows and columns are the rows of ``tidy()``."""
        root = np.where(self.tidy()["se"].isna().to_numpy()[:, None], np.nan, self.quantities.root)
        return pd.DataFrame(root @ root.T)

    def wald(self, *terms: str, block: str | None = None) -> Table:
        """Test that all coefficients of some terms are zero. It is valid under weights and imputation."""
        return Table.of(wald_test(self.estimates, self.quantities, terms, block), "Wald test")

    def effects(self, wanted: Effect) -> Predicted:
        return predicted(self.estimates, wanted)

    def _random_terms(self, group: str | None) -> Sequence[str]:
        return self.model.random_terms(group)

    def predict(self, data: Any = None, **options: Any) -> Any:
        """Predictions for the fitted rows, or for new data. Rows with missing predictors are blank.

        ``effects=False`` leaves out the random effects. ``growth`` also takes ``latent_class``, for one class's
        curve, and ``glmm`` takes ``population=True`` and ``scale="link"``. ``lca`` gives class probabilities.
        """
        with computing():
            parts = [self._predicted(e.model, e.optimum.theta, data, options) for e in self.estimates]
        if len(parts) == 1:
            return parts[0]
        return parts[0] * 0 + np.mean(parts, axis=0)  # the mean, under the labels of the first

    def simulate(self, seed: int | np.random.Generator | None = None) -> pd.DataFrame:
        """The model's columns, with outcomes drawn anew from the fit, for new clusters and persons."""
        with computing():
            return self.model.simulate(self.estimates[0].optimum.theta, np.random.default_rng(seed))

    @cached_property
    def notes(self) -> tuple[str, ...]:
        first = self.estimates[0]
        notes = []
        if not self.converged:
            notes.append("The search did not converge. Do not report these estimates; try a simpler model.")
        if first.root is None:
            notes.append(f"Standard errors are not computed for more than {MOST_PARAMETERS:,} parameters.")
        with computing():
            notes += _notes_on(first, self.quantities)
            notes += self._notes_on_later_data_sets(notes)
        return (*notes, *self._notes_on_replicates(), *self._notes_on_sampling_units())

    def _notes_on_later_data_sets(self, given: list[str]) -> list[str]:
        """Only what has not been said yet."""
        notes = []
        said = {note[:OPENING] for note in given}
        for number, estimate in enumerate(self.estimates[1:], 2):
            for note in _notes_on(estimate, estimate.parameters):
                if note[:OPENING] not in said:
                    said.add(note[:OPENING])
                    notes.append(f"In data set {number}: {note}")
        return notes

    def _notes_on_replicates(self) -> Iterator[str]:
        first = self.estimates[0]
        if first.replicates is None:
            return
        failed = sum(estimate.replicates.failed for estimate in self.estimates if estimate.replicates)
        if first.jackknifed:
            if failed:
                yield (
                    f"Without one sampling unit the model could not be fitted, in {count(failed, 'case')}. Some "
                    "parameter rests on that unit alone, and its error cannot be judged from the other units."
                )
            return
        if np.allclose(first.replicates.theta, first.optimum.theta, atol=1e-4):
            yield "The replicate weights all give the full-sample estimates, so they say nothing about the errors."
        if failed:
            yield f"{count(failed, 'replicate')} could not be fitted. The errors rest on the others."

    def _notes_on_sampling_units(self) -> Iterator[str]:
        if not self.estimates[0].design_based or self.model.weighting.replication:
            return
        units = self.model.weighting.units
        if lonely := int((units.per_stratum == 1).sum()):
            yield (
                f"{count(lonely, 'stratum has', 'strata have')} one sampling unit, which is compared with the "
                "mean of all units. That makes the errors a little too large; merging strata avoids it."
            )
        if len(units.occupied) < FEW_CLUSTERS and not self.estimates[0].jackknifed:
            yield f"Sandwich errors from only {len(units.occupied)} units tend to be too small. Use se='jackknife'."

    @property
    def _objective(self) -> str:
        kinds = {"ml": "", "reml": "REML ", "pseudo": "pseudo-", "pairwise": "pairwise "}
        name = f"{kinds[self.model.kind]}log-likelihood"
        return f"mean {name}" if len(self.estimates) > 1 else name

    def _facts(self) -> list[tuple[str, str]]:
        first, weighting = self.estimates[0], self.model.weighting
        errors = first.describe_errors()
        if len(self.estimates) > 1:
            kind = "plausible values" if weighting.survey.plausible_values else "imputations"
            errors += f"; pooled over {len(self.estimates)} {kind} by Rubin's rules"
        return [*weighting.facts(), *first.model.facts(first.optimum), ("Errors", f"{errors}; 95% intervals")]


def _errors(asked: Errors | None, model: Model) -> Errors:
    """The kind of errors. Where the likelihood leaves out the design or the clusters, its own would be too small."""
    if asked and model.weighting.replication:
        raise InputError("The survey's replicates give the errors, so se has no effect. Leave it out.")
    if model.kind in ("pseudo", "pairwise"):
        if asked == "model":
            raise InputError(f"{model.estimator.capitalize()} has no model-based errors. Leave se out.")
        return asked or "jackknife"
    return asked or ("jackknife" if model.ignores_clusters else "model")


def _notes_on(estimate: Estimate[Any], quantities: Quantities) -> list[str]:
    model = estimate.model
    return [*model.design_notes, *table.cautions(quantities), *model.notes(estimate.optimum), *model.sample.notes()]


@contextmanager
def _statistical_causes() -> Iterator[None]:
    """What the engine's failures mean for the user."""
    try:
        yield
    except NoResidualError:
        raise InputError(
            "The outcome does not vary within the lowest units once the predictors are allowed for, so there is no "
            "residual variance. Check that no predictor is computed from the outcome, or simplify the random terms."
        ) from None
    except CollapseError:
        raise InputError(
            "In all the best starts a variance collapsed to zero, onto a few persons or onto tied values, where the "
            "likelihood has no maximum. Use fewer classes, or variances that are equal across classes."
        ) from None


def _require_same_units(first: Sample, other: Sample) -> None:
    """Results are pooled unit by unit, so imputed data sets must agree in those."""
    same_units = all(
        a.ids.equals(b.ids) and np.array_equal(a.offsets, b.offsets)
        for a, b in zip(first.levels, other.levels, strict=True)
    )
    if not (same_units and np.array_equal(first.rows, other.rows)):
        raise InputError(
            "The imputed data sets must have the same usable rows, in the same order, with the same ids. Sort them "
            "alike, and complete them all."
        )

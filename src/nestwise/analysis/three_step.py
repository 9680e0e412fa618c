"""Relating fitted classes to other variables, without letting those variables change the classes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from nestwise.analysis.assignment import ASSIGNED, Assignment
from nestwise.arrays import Floats
from nestwise.data.design import Column
from nestwise.data.formula import parse_terms, variables
from nestwise.data.frame import Columns, plain
from nestwise.data.sample import Sample
from nestwise.data.weights import Weighting
from nestwise.engine.answers import Answers
from nestwise.engine.finish import finish
from nestwise.engine.items import Known
from nestwise.engine.layout import Blocks
from nestwise.engine.mixture import Mixture
from nestwise.engine.optimum import Optimum
from nestwise.errors import InputError
from nestwise.inference import table
from nestwise.inference.covariance import Quantities
from nestwise.inference.parameters import Label, Parameters
from nestwise.inference.sandwich import design_deviations
from nestwise.inference.wald import joint_test
from nestwise.models.classes import Classes, ClassOptions
from nestwise.models.labels import Labels
from nestwise.models.mixture import MixtureModel
from nestwise.models.mixture_fit import MixtureFit
from nestwise.models.result import Call
from nestwise.options import checked
from nestwise.report.estimates import HEADINGS
from nestwise.report.summary import Printable, Section, Summary

CAVEAT = "The classification errors are taken as known, so with entropy under about 0.6 the errors are too small."
PAIRWISE = ["term", "latent_class", "against", "difference", "se", "lower", "upper", "p_value", "p_holm"]


class ByClass(NamedTuple):
    """One term's estimate in each class, with their covariance root root'."""

    term: str
    values: Floats  # (classes,)
    root: Floats  # (classes, any)


@dataclass(frozen=True, eq=False, repr=False)
class ThreeStep(Printable):
    """``estimates`` by class, an ``omnibus`` test per variable, and ``pairwise`` differences between classes."""

    title: str
    estimates: pd.DataFrame
    omnibus: pd.DataFrame
    pairwise: pd.DataFrame
    notes: tuple[str, ...]

    def tidy(self) -> pd.DataFrame:
        return self.estimates.copy()

    def summary(self) -> Summary:
        tables = {
            "Estimates": self.estimates.drop(columns="block"),
            "Do the classes differ?": self.omnibus,
            "Pairs of classes": self.pairwise,
        }
        sections = (
            Section(title, rows.dropna(axis=1, how="all").rename(columns=HEADINGS)) for title, rows in tables.items()
        )
        return Summary(self.title, (), tuple(sections), self.notes)


@dataclass(frozen=True, eq=False)
class _Assigned(MixtureModel):
    """A mixture whose only item is the assigned class, with known errors."""

    def solve(self, like: tuple[Self, Optimum] | None) -> tuple[Self, Optimum]:
        mixture, optimum, _ = finish(self.mixture, np.zeros(self.mixture.layout.size))
        return replace(self, mixture=mixture, posterior=mixture.posterior(optimum.theta)), optimum

    def add_measurement(self, found: Parameters, blocks: Blocks) -> None:
        pass

    def notes(self, optimum: Optimum) -> list[str]:
        return []


@checked
def class_predictors(
    fit: MixtureFit, predictors: str, data: Any, *, clusters: bool = False, reference: Any = None
) -> ThreeStep:
    """Predict class from other variables, with the maximum-likelihood correction for misclassification.

    Parameters
    ----------
    fit
        A fit of ``lca`` or ``growth``.
    predictors
        The predictors, such as "~ gpa + female".
    data
        The fitted data, with the predictors.
    clusters
        Whether to predict the cluster classes.
    reference
        The reference class. By default that of the fit.
    """
    options = ClassOptions(len(fit.labels(clusters)), 1, predictors, "shared", None, None)
    if not options.variables:
        raise InputError("Name at least one predictor, as in '~ gpa'.")
    step = Assignment.of(fit, data, variables(parse_terms(predictors, "predictors")), clusters)
    labels = step.labels.changed(None, None, reference)

    def prepare(frame: pd.DataFrame) -> _Assigned:
        weighting = Weighting.of(Sample.select(frame, [ASSIGNED, *options.variables], [], step.survey))
        codes = weighting.sample.columns.numbers(ASSIGNED).astype(int)[None]
        classes, people = Classes.prepare(options, weighting, Answers(codes, np.empty((0, codes.size)), (len(labels),)))
        engine = Mixture(Known(len(labels), step.errors), classes.membership, people)
        return _Assigned(weighting, engine, replace(classes, labels=labels), None, None)

    call = Call(class_predictors, predictors, {"survey": step.survey, "se": "robust"})
    third = MixtureFit.of(call, step.frame, prepare)
    names, df = labels.names, third.estimates[0].df
    by_variable = _logits(third.quantities, labels, third.model.design_columns)
    omnibus = pd.DataFrame([_omnibus(variable, terms, df) for variable, terms in by_variable.items()])
    pairwise = pd.concat(
        [_pairwise(own, names, df) for terms in by_variable.values() for own in terms], ignore_index=True
    )
    estimates = third.tidy().query("block == 'membership'")
    estimates = estimates.assign(odds_ratio=np.exp(estimates["estimate"].where(estimates["term"] != "Intercept")))
    reading = (
        f"Logits against class {names[labels.reference]}, with sandwich errors. Units: {_rows_used(third.sample)}."
    )
    title = f"Predictors of {'cluster class' if clusters else 'class'}, by three-step ML"
    return ThreeStep(title, _at_level(estimates, clusters), omnibus, pairwise, (reading, CAVEAT, *third.notes))


def _logits(found: Quantities, labels: Labels, columns: dict[str, Column]) -> dict[str, list[ByClass]]:
    """Each predictor's terms. Logits are zero in the reference class, and NaN where the data do not determine them."""
    by_variable: dict[str, list[ByClass]] = {}
    values = np.where(found.undetermined, np.nan, found.values)
    root = np.where(found.undetermined[:, None], np.nan, found.root)
    terms = [label.term if label.block == "membership" else None for label in found.labels]
    for term in dict.fromkeys(terms):
        if term and term != "Intercept":
            rows = [row for row, own in enumerate(terms) if own == term]
            own_values, own_root = (np.insert(part[rows], labels.reference, 0.0, axis=0) for part in (values, root))
            by_variable.setdefault(columns[term].term_name, []).append(ByClass(term, own_values, own_root))
    return by_variable


@checked
def class_outcomes(fit: MixtureFit, outcomes: list[str] | str, data: Any, *, clusters: bool = False) -> ThreeStep:
    """Compare the classes on distal outcomes, with the BCH correction for misclassification.

    Parameters
    ----------
    fit
        A fit of ``lca`` or ``growth``.
    outcomes
        The outcomes. Numbers get a mean per class; text and categories a proportion per category.
    data
        The fitted data, with the outcomes.
    clusters
        Whether to compare the cluster classes.
    """
    outcomes = [outcomes] if isinstance(outcomes, str) else outcomes
    if not outcomes:
        raise InputError("Name at least one outcome.")
    step = Assignment.of(fit, data, outcomes, clusters)
    names = step.labels.names
    tables = []
    omnibus = []
    pairwise = []
    notes = [CAVEAT]
    for outcome in outcomes:
        sample = Sample.select(step.frame, [outcome, ASSIGNED], [], step.survey)
        weighting = Weighting.of(sample)
        weights = _bch_weights(step.errors, weighting, outcome)
        series, categorical = _series(sample.columns, outcome)
        terms = [_means(term, y, weights, weighting) for term, y in series.items()]
        rows = [_tidy_means(own, names, weighting.df) for own in terms]
        tables += _within_range(rows) if categorical else rows
        omnibus.append(_omnibus(outcome, terms, weighting.df))
        pairwise += [_pairwise(own, names, weighting.df) for own in terms]
        if sample.dropped:
            notes.append(f"{outcome}: {_rows_used(sample)}.")
        notes += sample.notes()
    estimates = _at_level(pd.concat(tables).assign(p_value=np.nan), clusters)
    title = f"Distal outcomes by {'cluster class' if clusters else 'class'}, by BCH"
    return ThreeStep(title, estimates, pd.DataFrame(omnibus), pd.concat(pairwise, ignore_index=True), tuple(notes))


def _bch_weights(errors: Floats, weighting: Weighting, outcome: str) -> Floats:
    """What each unit adds to each true class's mean: (units, classes). Some are negative, to undo the errors."""
    assigned = weighting.sample.columns.numbers(ASSIGNED).astype(int)
    weights = np.linalg.inv(errors)[assigned] * weighting.tiers[0].T
    if (weights.sum(axis=0) <= 0).any():
        raise InputError(f"Too few units of some class have {outcome!r} for the correction to work.")
    return weights / weights.sum(axis=0)


def _series(columns: Columns, name: str) -> tuple[dict[str, Floats], bool]:
    """An outcome's numbers, or an indicator for each of its categories; and whether it has categories."""
    values = columns.values(name)
    if not isinstance(values, pd.Series):
        return {name: columns.finite(values, repr(name))}, False
    columns.refuse_stray_text(name, values)
    codes, kinds = columns.categories(name)
    return {f"{name}={plain(kind)}": codes == code for code, kind in enumerate(kinds)}, True


def _means(term: str, y: Floats, weights: Floats, weighting: Weighting) -> ByClass:
    means = y @ weights
    return ByClass(term, means, design_deviations(weights * (y[:, None] - means), weighting.units).T)


def _tidy_means(means: ByClass, names: Sequence[Any], df: float) -> pd.DataFrame:
    labels = [Label("distal", latent_class=name, term=means.term) for name in names]
    return _tidy(labels, means.values, means.root, df)


def _within_range(categories: list[pd.DataFrame]) -> list[pd.DataFrame]:
    """The correction can make a proportion negative. It is then set to zero, and the others are rescaled."""
    total = sum(rows["estimate"].clip(0) for rows in categories)
    return [
        rows.assign(
            estimate=rows["estimate"].clip(0) / total, lower=rows["lower"].clip(0, 1), upper=rows["upper"].clip(0, 1)
        )
        for rows in categories
    ]


def _at_level(rows: pd.DataFrame, clusters: bool) -> pd.DataFrame:
    if clusters:
        rows = rows.assign(cluster_class=rows["latent_class"], latent_class=rows["cluster_class"])
    return rows.reset_index(drop=True)


def _rows_used(sample: Sample) -> str:
    return dict(sample.facts())["Rows"]


def _tidy(labels: list[Label], values: Floats, root: Floats, df: float) -> pd.DataFrame:
    return table.tidy(Quantities(labels, values, root, np.full(len(values), df), np.zeros(len(values), bool)))


def _omnibus(variable: str, terms: list[ByClass], df: float) -> dict[str, Any]:
    """The test that no class differs from the first, in any of a variable's terms."""
    gaps = np.concatenate([own.values[1:] - own.values[0] for own in terms])
    root = np.vstack([own.root[1:] - own.root[0] for own in terms])
    if not (np.isfinite(gaps).all() and np.isfinite(root).all()):
        return {"term": variable}
    return {"term": variable} | joint_test(gaps, root, df)


def _pairwise(own: ByClass, names: Sequence[Any], df: float) -> pd.DataFrame:
    """Each class less each earlier one, with Holm's adjustment."""
    earlier, later = (part.tolist() for part in np.triu_indices(len(names), 1))
    # A label has no place for a second class, so the earlier one borrows that of the cluster class.
    labels = [
        Label("", latent_class=names[b], cluster_class=names[a], term=own.term)
        for a, b in zip(earlier, later, strict=True)
    ]
    rows = _tidy(labels, own.values[later] - own.values[earlier], own.root[later] - own.root[earlier], df)
    ranked = rows["p_value"].sort_values()
    rows["p_holm"] = (ranked * np.arange(len(ranked), 0, -1)).cummax().clip(upper=1)
    return rows.rename(columns={"cluster_class": "against", "estimate": "difference"})[PAIRWISE]

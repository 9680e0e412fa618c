"""A first look at clustered data: how much lies between clusters, and whether members agree."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from nestwise.arrays import Bools, Floats
from nestwise.data.frame import column_names, take_columns
from nestwise.data.groupings import Level
from nestwise.data.sample import Sample
from nestwise.errors import InputError, count, some
from nestwise.inference import anova
from nestwise.options import at_least, checked, require_level
from nestwise.report.summary import Printable, Section, Summary

PRINTED_PAIRS = 45
MOST_OPTIONS = 21  # a wider range of answers is not taken for a rating scale
AGREED = 0.7


@dataclass(frozen=True, eq=False, repr=False)
class Description(Printable):
    """Clustered data, described."""

    variables: pd.DataFrame  # a row per variable
    correlations: pd.DataFrame  # a row per pair
    scales: pd.DataFrame  # a row per scale
    agreement: pd.DataFrame  # r_wg(j): a row per cluster and a column per scale
    level: float
    facts: tuple[tuple[str, str], ...]
    notes: tuple[str, ...]

    def tables(self) -> dict[str, pd.DataFrame]:
        """The frames that have content, by name."""
        names = ("variables", "correlations", "scales", "agreement")
        return {name: getattr(self, name) for name in names if not getattr(self, name).empty}

    def summary(self) -> Summary:
        table, pairs = self.variables.reset_index(), self.correlations.reset_index()
        sections = [
            Section(
                "Variance within and between clusters",
                table[["variable", "n", "clusters", "mean", "within_variance", "between_variance", "f", "p_value"]],
            ),
            Section(
                "Intraclass correlations",
                table[["variable", "eta_squared", "icc1", "lower", "upper", "icc2", "design_effect"]],
                f"icc1 is the share of variance between clusters, with its {100 * self.level:g}% interval. icc2 is the "
                "reliability of a cluster's mean.",
            ),
        ]
        if len(pairs):
            remark = "between is of the observed cluster means; latent is corrected for their sampling error."
            if len(pairs) > PRINTED_PAIRS:
                remark += f" These are the first {PRINTED_PAIRS} of {len(pairs):,} pairs."
            sections.append(Section("Correlations", pairs.drop(columns="clusters").head(PRINTED_PAIRS), remark))
        if len(self.scales):
            remark = f"1 is full agreement, and 0 none beyond the null. share_agreed have at least {AGREED}."
            sections.append(Section("Agreement within clusters, r_wg(j)", self.scales.reset_index(), remark))
        return Summary("Description of clustered data", self.facts, tuple(sections), self.notes)


@checked
def describe(
    data: Any,
    variables: list[str] | None = None,
    *,
    cluster: str,
    scales: dict[str, list[str]] | None = None,
    response_options: int | None = None,
    null_variance: float | None = None,
    cluster_size: Literal["adjusted", "mean"] = "adjusted",
    level: float = 0.95,
) -> Description:
    """Describe clustered data: variances, ICCs, correlations at both levels, and agreement on scales.

    Parameters
    ----------
    data
        A pandas or Polars frame with a row per person.
    variables
        The columns to describe. By default, all that hold numbers and are not items of a scale.
    cluster
        The column that identifies clusters, or columns joined as in "school:class".
    scales
        Each scale's items, all scored in the same direction. A scale gets r_wg(j), and its mean score is described.
    response_options
        How many answers an item offers. Answering at random among them is the null of r_wg(j). By default it is
        read from the range of each scale's answers.
    null_variance
        An item's variance when members do not agree, for any other null.
    cluster_size
        The size in ICC(1) when clusters differ: "adjusted" makes the variances unbiased; "mean" is the plain mean.
    level
        The level of the interval for ICC(1).
    """
    scales = scales or {}
    group = (cluster,) if cluster in column_names(data) else tuple(cluster.split(":"))
    _check(scales, response_options, null_variance, level)
    items = [item for own in scales.values() for item in own]
    names, notes = _numeric(data, {*group, *items}) if variables is None else (list(dict.fromkeys(variables)), [])
    if not (names or scales):
        raise InputError("There is nothing to describe. Name columns of numbers in variables, or give scales.")
    sample = Sample.select(data, [], [group], any_of=[*names, *items])
    clusters = sample.levels[0]
    if len(clusters) < 2 or len(clusters) == len(sample.rows):
        cause = "All rows have the same" if len(clusters) < 2 else "Every row has its own"
        raise InputError(f"{cause} {cluster!r}, so variance cannot be split. Name the column that groups the persons.")
    columns = {name: _numbers(sample, name) for name in sample.variables}
    answers = {name: np.array([columns[item] for item in own]) for name, own in scales.items()}  # (items, rows)
    described = _with_scores({name: columns[name] for name in names}, answers)

    values = np.array(list(described.values()), float)
    index = pd.Index(list(described), name="variable")
    table = _variables(values, index, clusters, cluster_size, level)
    pairs = _pairs(values, index, clusters)
    nulls = {name: null_variance or _uniform(name, answers[name], response_options, notes) for name in scales}
    agreement = pd.DataFrame(
        {name: anova.agreement(answers[name], clusters.offsets, nulls[name]) for name in scales}, clusters.ids
    )
    notes += [*sample.notes(), *_cautions(table, pairs), *_scale_cautions(scales, answers, agreement)]
    return Description(table, pairs, _scales(agreement, scales, nulls), agreement, level, (*sample.facts(),), (*notes,))


def _with_scores(variables: dict[str, Floats], answers: dict[str, Floats]) -> dict[str, Floats]:
    """The variables, and each scale's mean score. A score gives way to another variable that has its name."""
    described = dict(variables)
    for name, items in answers.items():
        score = pd.DataFrame(items.T).mean(axis=1).to_numpy()
        if name not in described:
            described[name] = score
        elif not np.allclose(described[name], score, equal_nan=True):
            described[f"{name} (scale)"] = score
    return described


def _check(scales: dict[str, list[str]], options: int | None, null_variance: float | None, level: float) -> None:
    at_least(2, response_options=options)
    require_level(level)
    if null_variance is not None and not 0 < null_variance < np.inf:
        raise InputError(f"null_variance must be a positive number, not {null_variance}.")
    if options and null_variance:
        raise InputError("Give response_options or null_variance, not both.")
    if (options or null_variance) and not scales:
        raise InputError("response_options and null_variance are for r_wg(j). Name each scale's items in scales.")
    for name, items in scales.items():
        if not items or len(set(items)) < len(items):
            raise InputError(f"The scale {name!r} must list at least one item, and each only once.")


def _numeric(data: Any, excluded: set[str]) -> tuple[list[str], list[str]]:
    """The columns that hold numbers, and a note on the others."""
    frame = take_columns(data, [name for name in column_names(data) if name not in excluded])
    present = ((name, frame[name].dropna().infer_objects()) for name in frame)
    names = [name for name, values in present if len(values) and values.dtype.kind in "biuf"]
    others = [name for name in frame if name not in names]
    notes = [f"Left out, as text, categories, dates or empty: {some(others, 12)}."] if others else []
    return names, notes


def _numbers(sample: Sample, name: str) -> Floats:
    series = sample.columns.series(name)
    if series.isna().all():
        raise InputError(f"{name!r} is missing in every row that has a cluster. Leave it out.")
    if series.dtype == object and (present := series.dropna().infer_objects()).dtype.kind in "biuf":
        values = np.full(len(series), np.nan)  # numbers or booleans, with None or pd.NA among them
        values[series.notna().to_numpy()] = present
        return sample.columns.finite(values, repr(name))
    return sample.columns.numbers(name)


def _variables(values: Floats, index: pd.Index, clusters: Level, cluster_size: str, level: float) -> pd.DataFrame:
    found = anova.one_way(values, clusters.offsets)
    found = replace(found, size=found.mean_size) if cluster_size == "mean" else found
    lower, upper = found.interval(level)
    columns = {
        "n": found.rows.astype(int),
        "clusters": found.clusters.astype(int),
        "mean_size": found.mean_size,
        "mean": np.nanmean(values, axis=1),
        "within_variance": found.within,
        "between_variance": found.between,
        "f": np.where(np.isinf(found.f), np.nan, found.f),
        "df_between": found.df[0].astype(int),
        "df_within": found.df[1].astype(int),
        "p_value": np.where(np.isinf(found.f), np.nan, found.p_value),
        "eta_squared": found.eta_squared,
        "icc1": found.icc1,
        "lower": lower,
        "upper": upper,
        "icc2": found.icc2,
        "design_effect": found.design_effect,
    }
    return pd.DataFrame(columns, index)


def _pairs(values: Floats, index: pd.Index, clusters: Level) -> pd.DataFrame:
    found = anova.correlations(values, clusters.offsets)
    at = np.triu_indices(len(index), 1)
    n, units = found.rows[at], found.clusters[at]
    columns = {
        "n": n.astype(int),
        "clusters": units.astype(int),
        "total": found.total[at],
        "within": found.within[at],
        "p_within": anova.correlation_p(found.within[at], n - units - 1),
        "between": found.between[at],
        "p_between": anova.correlation_p(found.between[at], units - 2),
        "latent": found.latent[at],
    }
    return pd.DataFrame(columns, pd.MultiIndex.from_arrays([index[at[0]], index[at[1]]], names=["variable", "other"]))


def _uniform(scale: str, answers: Floats, options: int | None, notes: list[str]) -> float:
    """The variance of answering at random. An assumption made on the way is added to ``notes``."""
    low = np.nanmin(answers)
    high = np.nanmax(answers)
    span = f"The answers on {scale} run from {low:g} to {high:g}"
    if options is None:
        if np.nansum(answers % 1) or not 2 <= high - low + 1 <= MOST_OPTIONS:
            raise InputError(
                f"{span}, which does not show how many options its items have. Give response_options or "
                "null_variance, and declare any codes for missing."
            )
        options = int(high - low + 1)
        notes.append(f"{span}, so r_wg(j) assumes {options} options. If there are more, give response_options.")
    elif high - low + 1 > options:
        raise InputError(f"{span}, but response_options is {options}. Correct it, or declare any codes for missing.")
    return (options**2 - 1) / 12


def _scales(agreement: pd.DataFrame, scales: dict[str, list[str]], nulls: dict[str, float]) -> pd.DataFrame:
    columns = {
        "items": pd.Series({name: len(items) for name, items in scales.items()}, dtype=int),
        "null_variance": pd.Series(nulls, dtype=float),
        "clusters": agreement.count(),
        "mean": agreement.mean(),
        "median": agreement.median(),
        "minimum": agreement.min(),
        "share_agreed": (agreement >= AGREED).sum() / agreement.count(),
    }
    return pd.DataFrame(columns).rename_axis("scale")


def _cautions(table: pd.DataFrame, pairs: pd.DataFrame) -> Iterator[str]:
    kinds: dict[str, Bools] = {
        "Constant, or with too few values to split their variance: {}.": table["icc1"].isna().to_numpy(),
        "Constant within every cluster, so measured at the cluster level: {}.": (table["icc1"] == 1).to_numpy(),
        "Cluster means differ less than chance would make them, so the between variance and ICCs are negative: {}. "
        "A mixed model would estimate that variance at or near zero.": (table["icc1"] < 0).to_numpy(),
    }
    yield from (text.format(some(table.index[chosen], 12)) for text, chosen in kinds.items() if chosen.any())
    if beyond := [f"{a} with {b}" for a, b in pairs.index[pairs["latent"].abs() > 1 + 1e-9]]:
        yield f"The latent correlation is beyond ±1, as a small between variance makes it unstable: {some(beyond)}."


def _scale_cautions(scales: dict[str, list[str]], answers: dict[str, Floats], agreement: pd.DataFrame) -> Iterator[str]:
    for name, items in scales.items():
        if zeros := int((agreement[name] == 0).sum()):
            yield f"r_wg(j) of {name} is set to 0 in {count(zeros, 'cluster')} with at least the null's variance."
        if blank := int(agreement[name].isna().sum()):
            yield f"r_wg(j) of {name} is blank in {count(blank, 'cluster')} where no item has two answers."
        loadings = np.linalg.eigh(pd.DataFrame(answers[name].T).corr().fillna(0))[1][:, -1]
        if len(opposed := np.compress(loadings * np.copysign(1, loadings.sum()) < -0.1, items)):
            yield f"These items run against the rest of {name}: {some(opposed)}. Reverse them before using its score."

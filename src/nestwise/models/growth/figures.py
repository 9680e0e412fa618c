"""Each class's mean curve over time, with the curves that were observed."""

from typing import Any

import numpy as np
import pandas as pd

from nestwise.arrays import Bools, Floats, Ints
from nestwise.data.formula.design import Design
from nestwise.data.formula.terms import variables
from nestwise.data.frame import Columns
from nestwise.data.sample import Sample
from nestwise.errors import InputError, some
from nestwise.models.mixtures.figures import sized_names
from nestwise.options import checked, require_known
from nestwise.report.estimates import Wording
from nestwise.report.naming import category_name, variable_name
from nestwise.report.plots import curves
from nestwise.report.plots.canvas import Plot, sampled, spaced
from nestwise.results.figures.residuals import first_data_set

MOST_TIMES, MOST_PROFILES = 40, 2500


def time_candidates(fit: Any) -> list[str]:
    """The predictors that vary within persons: first those with a random slope, then in the formula's order."""
    formula, sample = fit.model.linear.formula, fit.sample
    slopes = variables(tuple(term for part in formula.random for term in part.terms))
    return [name for name in dict.fromkeys([*slopes, *formula.predictors]) if _varies_within(sample, name)]


@checked
def trajectories(fit: Any, *, time: str | None = None, at: dict[str, Any] | None = None) -> Plot:
    """The curves along ``time``. Other predictors are held ``at`` given values, or averaged over each class."""
    fit, pooled = first_data_set(fit)
    sample = fit.sample
    formula = fit.model.linear.formula
    candidates = time_candidates(fit)
    at = at or {}
    time = time or candidates[0]
    if time not in candidates:
        raise InputError(f"time must be a predictor that varies within persons ({some(candidates)}), not {time!r}.")
    require_known("other predictor", at, set(formula.predictors) - {time})
    codes, times = sample.columns.categories(time)
    numeric = times.dtype.kind in "iuf"
    places = times.to_numpy(float) if numeric else np.arange(len(times), dtype=float)
    marks = _marks(places)
    clocks = [name for name in candidates if name not in at and (name == time or _follows(sample, name, codes))]
    others = [name for name in formula.predictors if name not in clocks and name not in at]

    person = np.repeat(np.arange(sample.n_persons), sample.persons.sizes)
    posterior, weights = fit.probabilities()
    profiles, mass = _profiles(sample, others, (posterior * weights / sample.persons.sizes)[:, person])
    waves = sample.frame[clocks].take(sample.rows[np.unique(codes, return_index=True)[1][marks]])
    new = (waves.merge(profiles, how="cross") if others else waves).assign(**at)
    new = _blank_empty_cells(new, fit.model.linear.fixed)
    names = sized_names(fit.tidy())
    means = {}
    modal = posterior.argmax(axis=0)[person]
    for position, (label, own) in enumerate(zip(fit.labels().names, mass, strict=True)):
        predicted = fit.predict(new, latent_class=label).to_numpy().reshape(len(marks), -1)
        curve = np.ma.filled(np.ma.average(np.ma.masked_invalid(predicted), axis=1, weights=own + 1e-300), np.nan)
        means[names.get(label, "")] = np.where(_covering(marks, codes[modal == position]), curve, np.nan)

    observed = {"person": person, "time": places[codes], "value": fit.model.outcomes()[0]}
    wording = Wording.of(sample.frame)
    remark = ""
    if others:
        remark += f"Curves are averaged over {'each class' if names else 'the sample'}'s values of {some(others, 8)}. "
    if at:
        held = ", ".join(f"{name} = {value}" for name, value in at.items())
        remark += f"Curves are for {held}. "
    return curves.trajectories(
        pd.DataFrame(means, places[marks]),
        pd.DataFrame(observed | {"panel": modal}),
        (variable_name(time, wording), variable_name(formula.outcome.text, wording)),
        [] if numeric else [category_name(time, value, wording) for value in times[marks]],
        remark + pooled,
    )


def _blank_empty_cells(new: pd.DataFrame, design: Design) -> pd.DataFrame:
    """The model says nothing of a group at a wave that it missed, so those rows get no prediction."""
    known = design.estimable(Columns(new, np.arange(len(new))))
    return new.reset_index(drop=True)[known].reindex(range(len(new)))


def _varies_within(sample: Sample, name: str) -> bool:
    codes, persons = sample.columns.categories(name)[0], sample.levels[0]
    return bool((codes != np.repeat(codes[persons.offsets[:-1]], persons.sizes)).any())


def _marks(times: Floats) -> Ints:
    """Which of the sorted times to predict at: all, or those next to an even grid."""
    if len(times) <= MOST_TIMES:
        return spaced(len(times), MOST_TIMES)
    return np.unique(np.searchsorted(times, np.linspace(times[0], times[-1], MOST_TIMES)))


def _covering(marks: Ints, seen: Ints) -> Bools:
    """The marks that span the times at which a class was seen. Beyond them its curve would be extrapolated."""
    if not len(seen) or not np.ptp(seen):
        return np.ones(len(marks), bool)
    return (marks >= marks[marks <= seen.min()].max()) & (marks <= marks[marks >= seen.max()].min())


def _follows(sample: Sample, name: str, time: Ints) -> bool:
    """Whether a column is a function of time, such as its square: in time's order it travels its range few times."""
    values = sample.columns.values(name)
    values = (sample.columns.categories(name)[0] if isinstance(values, pd.Series) else values)[np.argsort(time)]
    steps = np.abs(np.diff(values))
    tied = np.diff(np.sort(time)) == 0
    return bool(steps.sum() <= 4 * np.ptp(values) or (tied.mean() > 0.5 and not steps[tied].any()))


def _profiles(sample: Sample, names: list[str], mass: Floats) -> tuple[pd.DataFrame, Floats]:
    """The distinct rows of some columns, and each class's weight on them, from its weight on every row."""
    if not names:
        return pd.DataFrame(), np.ones((len(mass), 1))
    rows = sample.frame[names].take(sample.rows)
    codes = rows.groupby(names, sort=False, observed=True).ngroup().to_numpy()
    kept = sampled(codes.max() + 1, MOST_PROFILES)
    first = np.unique(codes, return_index=True)[1]
    return rows.take(first[kept]), np.array([np.bincount(codes, own)[kept] for own in mass])

"""Terms and parameters as a paper would name them, in the labels that came with the data."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from nestwise.report.estimates import Wording
from nestwise.vocabulary import KEY

KEYS = list(KEY)  # as pandas selects columns
NOUNS = {
    "within": "Within",
    "between": "Between",
    "contextual": "Contextual",
    "share": "Share",
    "share_within": "Share",
    "cluster_share": "Share",
    "item": "Probability",
    "item_mean": "Mean",
    "item_variance": "Variance",
    "loading": "Loading",
    "membership": "Logit",
    "cluster_membership": "Logit",
}


def class_name(label: Any, noun: str = "Class") -> str:
    """The user's name for a class, or ``Class 2``."""
    return label if isinstance(label, str) else f"{noun} {label}"


def class_names(latent_class: Any, cluster_class: Any) -> str:
    """The classes that a parameter belongs to; empty if all share it."""
    both = (latent_class, "Class"), (cluster_class, "Cluster class")
    return ", ".join(class_name(label, noun) for label, noun in both if pd.notna(label))


def variable_name(name: str, wording: Wording) -> str:
    return wording.variables.get(name) or name


def category_name(variable: str, code: Any, wording: Wording) -> str:
    return wording.category(variable, code) or str(code)


def term_name(term: str, wording: Wording) -> str:
    """``C(sector)[T.2]:ses`` as ``Sector: Catholic × SES``."""
    if term not in wording.columns:
        return variable_name(term, wording)
    names = []
    for part in wording.columns[term]:
        name = variable_name(part.subject, wording)
        names.append(
            name if part.category is None else f"{name}: {category_name(part.subject, part.category, wording)}"
        )
    return " × ".join(names) or term


def parameter_names(tidy: pd.DataFrame, wording: Wording, *, nouns: bool = True) -> list[str]:
    """A name for each tidy row. Without ``nouns``, a heading is expected to say what the block is."""
    names = []
    effects = _effects(tidy, wording)
    for block, group, latent_class, cluster_class, term in tidy[KEYS].itertuples(index=False):
        name = _subject(block, term if isinstance(term, str) else "", wording, effects)
        if nouns and block in NOUNS:
            name = ": ".join(filter(None, (NOUNS[block], name)))
        where = ", ".join(
            filter(None, (group if isinstance(group, str) else "", class_names(latent_class, cluster_class)))
        )
        names.append(f"{name} ({where})" if name and where else name or where)
    return names


def _subject(block: Any, term: str, wording: Wording, effects: Mapping[str, str]) -> str:
    if block == "residual":
        return "Residual variance" + f" at {term}" * bool(term)
    if block == "variance":
        pair = _covaried(term, effects)
        return f"Covariance: {', '.join(pair)}" if pair else f"Variance: {term_name(term, wording)}"
    if block == "item":
        item, _, code = term.partition("=")
        return f"{variable_name(item, wording)} = {category_name(item, code, wording)}"
    return term_name(term, wording)


def _covaried(term: str, effects: Mapping[str, str]) -> list[str]:
    """The two effects whose names make that of a covariance; none for a variance. A name may hold commas."""
    for first in effects:
        if term.startswith(f"{first},") and (second := term[len(first) + 1 :]) in effects:
            return [effects[first], effects[second]]
    return []


def _effects(tidy: pd.DataFrame, wording: Wording) -> dict[str, str]:
    """How to show each name that a covariance can have for an effect. A class's own is named as in ``time[2]``."""
    effects = {name: term_name(name, wording) for name in wording.columns}
    for term, latent_class in tidy.loc[tidy["block"] == "variance", ["term", "latent_class"]].itertuples(index=False):
        effects[term] = term_name(term, wording)
        if pd.notna(latent_class):
            effects[f"{term}[{latent_class}]"] = f"{effects[term]}[{latent_class}]"
    return effects

"""Terms and parameters as a paper would name them, in the labels that came with the data."""

import re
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
_CATEGORY = re.compile(r"(?:C\(([^,)]+).*?\)\[(?:T\.)?|([^\[]+)\[T\.)(.*)\]", re.DOTALL)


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
    return Wording(values=wording.values)(f"{variable}={code}") or str(code)


def term_name(term: str, wording: Wording) -> str:
    """``C(sector)[T.2]:ses`` as ``Sector: Catholic × SES``."""
    names = []
    for factor in _split(term, ":"):
        if found := _CATEGORY.fullmatch(factor):
            variable = found[1] or found[2]
            names.append(f"{variable_name(variable, wording)}: {category_name(variable, found[3], wording)}")
        else:
            names.append(variable_name(factor, wording))
    return " × ".join(names)


def parameter_names(tidy: pd.DataFrame, wording: Wording, *, nouns: bool = True) -> list[str]:
    """A name for each tidy row. Without ``nouns``, a heading is expected to say what the block is."""
    names = []
    for block, group, latent_class, cluster_class, term in tidy[KEYS].itertuples(index=False):
        name = _subject(block, term if isinstance(term, str) else "", wording)
        if nouns and block in NOUNS:
            name = ": ".join(filter(None, (NOUNS[block], name)))
        where = ", ".join(
            filter(None, (group if isinstance(group, str) else "", class_names(latent_class, cluster_class)))
        )
        names.append(f"{name} ({where})" if name and where else name or where)
    return names


def _subject(block: Any, term: str, wording: Wording) -> str:
    if block == "residual":
        return "Residual variance" + f" at {term}" * bool(term)
    if block == "variance":
        terms = [term_name(part, wording) for part in _split(term, ",")]
        return f"{'Covariance' if len(terms) > 1 else 'Variance'}: {', '.join(terms)}"
    if block == "item":
        item, _, code = term.partition("=")
        return f"{variable_name(item, wording)} = {category_name(item, code, wording)}"
    return term_name(term, wording)


def _split(text: str, separator: str) -> list[str]:
    """Split outside brackets."""
    parts, depth = [""], 0
    for character in text:
        depth += (character in "([") - (character in ")]")
        if character == separator and not depth:
            parts.append("")
        else:
            parts[-1] += character
    return parts

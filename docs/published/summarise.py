"""Write the summaries and the figure that stand beside a study's page, from the folder that it was run into.

usage: python docs/published/summarise.py NAME FOLDER
"""

import sys
from pathlib import Path
from typing import Any

import pandas as pd

import nestwise as nw

HERE = Path(__file__).parent
MEASURES = ["truth", "bias", "bias_mcse", "relative_bias", "empirical_sd", "mean_se", "rmse", "coverage", "estimates"]
FIGURES: dict[str, dict[str, Any]] = {
    "value-added": {"measure": "effect_rmse", "x": "effects", "clusters": 60, "size": 40, "group": None},
    "contextual": {"measure": "coverage", "x": "clusters", "size": 30, "block": "contextual"},
}


def keys(table: pd.DataFrame, last: str) -> list[str]:
    """The columns up to and including the last that names a row."""
    return list(table.columns[: list(table.columns).index(last) + 1])


def side_by_side(table: pd.DataFrame, index: list[str], columns: str, values: str) -> pd.DataFrame:
    return table.pivot_table(values, index, columns, sort=False).reset_index()


def tables(name: str, results: Any) -> dict[str, pd.DataFrame]:
    performance, scores = results.performance(), results.scores()
    rows = keys(performance, "method")
    if name == "value-added":
        selection, grouped = results.selection(), scores[scores["measure"].isin(["effect_bias", "effect_sd"])]
        return {
            "": side_by_side(scores[scores["group"].isna()], rows, "measure", "value"),
            "-by-effect": side_by_side(grouped, [*rows, "group"], "measure", "value"),
            "-selection": side_by_side(selection, rows, "criterion", "rate"),
        }
    named = performance[[*keys(performance, "term"), *MEASURES]]
    if name == "latent-classes":
        items = named[named["block"] == "item_logit"].assign(size_of_bias=lambda rows: rows["bias"].abs())
        averaged = ["size_of_bias", "empirical_sd", "mean_se", "coverage", "estimates"]
        return {
            "": side_by_side(scores, rows, "measure", "value"),
            "-covariates": named[named["block"].str.endswith("membership")],
            "-items": items.groupby([*rows, "latent_class"], sort=False)[averaged].mean().reset_index(),
        }
    return {"": named}


def main(name: str, folder: str) -> None:
    results = nw.Study.Results(folder)
    for suffix, table in tables(name, results).items():
        table.dropna(axis=1, how="all").to_csv(HERE / f"{name}{suffix}.csv", index=False, float_format="%.4g")
    if name in FIGURES:
        results.plot(**FIGURES[name]).savefig(HERE / f"{name}.png", dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])

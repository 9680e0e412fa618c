"""The result of a power analysis."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nestwise.errors import InputError, count
from nestwise.report.summary import Printable, Section, Summary
from nestwise.studies.measures import mean, rejections
from nestwise.studies.records import FAILED, ROW, USABLE, Key, counterpart, name_of
from nestwise.studies.results import Results
from nestwise.studies.rows import Z_95, read_rows
from nestwise.vocabulary import COEFFICIENTS, KEY

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from nestwise.studies.study import Study

FACTORS = ("clusters", "size")


@dataclass(frozen=True, eq=False, repr=False)
class Power(Printable):
    """The simulated power of each design, in ``table``."""

    table: pd.DataFrame  # a row per design and tested parameter
    failures: pd.DataFrame  # a row per fit that failed or did not converge
    study: "Study"  # its simulate() and replay() repeat any replication
    facts: tuple[tuple[str, str], ...]
    notes: tuple[str, ...]

    @classmethod
    def of(
        cls,
        study: "Study",
        results: Results,
        tested: dict[Key, float],
        alpha: float,
        facts: Sequence[tuple[str, str]],
        notes: Sequence[str],
    ) -> "Power":
        rows = [cell | row for cell in study.conditions for row in _rows(results, cell, tested, alpha)]
        table = pd.DataFrame(rows).astype({"latent_class": "Int64", "cluster_class": "Int64"})
        failures = results.failures().drop(columns="method")
        if not table["tests"].any():
            raise InputError(
                f"No fit gave a test. The first failure: {failures['message'].iloc[0]}"
                if len(failures)
                else "No fit gave a test of these terms. Name them as the analysis does, and return standard errors."
            )
        return cls(table, failures, study, tuple(facts), (*notes, *_cautions(table, failures)))

    def smallest(self, power: float = 0.8) -> pd.DataFrame:
        """For each parameter, the design in the grid with the fewest members that reaches this power."""
        if not 0 < power < 1:
            raise InputError(f"power must lie between 0 and 1, as in 0.8, not {power}.")
        enough = self.table[self.table["power"] >= power]
        order = np.argsort(enough[self._factors].prod(axis=1).to_numpy(), kind="stable")
        return enough.take(order).drop_duplicates(list(KEY)).sort_index()

    def plot(self) -> "Figure":
        """Power against the number of clusters, with Monte Carlo intervals: a panel per parameter."""
        from nestwise.report.plots.power import power

        return power(self.table, self._factors)

    def summary(self) -> Summary:
        shown = self.table.drop(columns=["name", "replications", "boundary"]).dropna(axis=1, how="all")
        idle = [name for name in ("failed", "not_converged", "untested") if not shown[name].any()]
        if (shown["block"] == "fixed").all():
            idle.append("block")
        shown = shown.drop(columns=idle)
        remark = "Power is the share of tests that reject, with its Monte Carlo error and 95% interval."
        return Summary("Power (simulated data)", self.facts, (Section("Power", shown, remark),), self.notes)

    @property
    def _factors(self) -> list[str]:
        return [name for name in FACTORS if name in self.table]


def _rows(results: Results, cell: dict[str, int], tested: dict[Key, float], alpha: float) -> list[dict[str, Any]]:
    counts = results.counts(**cell).iloc[0]
    estimates = results.estimates(**cell)
    usable = estimates[estimates["status"].isin(USABLE)]
    groups = usable.groupby(list(KEY), dropna=False)
    found = {next(iter(read_rows(own.head(1)))): own for _, own in groups}
    rows = []
    for asked, truth in tested.items():
        row = counterpart(asked, found)
        own = found[row] if row else usable.head(0)
        name = row or asked
        rejected, known = rejections(own[list(ROW)].to_numpy(float), name[0] in COEFFICIENTS, alpha)
        power = mean(rejected, known)
        tests = int(known.sum())
        rows.append(
            {
                **dict(zip(KEY, name, strict=True)),
                "name": name_of(name),
                "truth": own["truth"].mean() if len(own) else truth,
                "power": power.value,
                "mcse": power.mcse,
                **dict(zip(("lower", "upper"), _wilson(power.value, tests), strict=True)),
                "replications": int(counts["replications"]),
                "tests": tests,
                "failed": int(counts[list(FAILED)].sum()),
                "not_converged": int(counts["not_converged"]),
                "untested": int(counts[list(USABLE)].sum()) - tests,
                "boundary": int(counts["boundary"]),
            }
        )
    return rows


def _wilson(share: float, n: int) -> tuple[float, float]:
    """An interval that has a width even if every test, or none, rejects."""
    centre = n * share + Z_95**2 / 2
    margin = Z_95 * np.sqrt(n * share * (1 - share) + Z_95**2 / 4)
    lower, upper = np.clip(np.array([centre - margin, centre + margin]) / (n + Z_95**2), 0, 1)
    return lower, upper


def _cautions(table: pd.DataFrame, failures: pd.DataFrame) -> list[str]:
    notes = []
    lost = 1 - table["tests"] / table["replications"]
    if lost.any():
        worst = table.loc[lost.idxmax()]
        least = np.nan_to_num(worst["power"]) * (1 - lost.max())
        where = ", ".join(f"{name}={worst[name]}" for name in FACTORS if name in table)
        notes.append(
            "Fits without a test are left out of power, not taken for non-rejections. They are most common for "
            f"{worst['name']} at {where}: {lost.max():.1%}. Whatever they would have shown, between {least:.1%} and "
            f"{least + lost.max():.1%} of all replications there reject."
        )
    for message, n in failures["message"].value_counts().head(2).items():
        notes.append(f"{count(n, 'fit')} failed or did not converge with: {message or 'no message'}")
    if (table["truth"] == 0).any():
        notes.append("Where the true value is 0, power is the rate of false positives.")
    return notes

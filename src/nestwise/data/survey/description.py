"""The description of a survey design."""

from dataclasses import dataclass, fields, replace
from typing import Literal

from nestwise.errors import InputError
from nestwise.options import check_options
from nestwise.text import printable


@dataclass(frozen=True, kw_only=True, repr=False)
class Survey:
    """How the sample was drawn. It works with every model, and makes the errors design-based.

    Parameters
    ----------
    within_weight
        Column with a person's weight, given that their cluster was drawn.
    total_weight
        Column with a person's overall weight. Give this or the within weight.
    cluster_weight
        Column with the top-level clusters' weights, or a column for each grouping, each given the level above.
    scale
        Scale a cluster's weights to sum to its size ("cluster"), to its effective size, or not at all ("raw").
        Pairwise likelihood instead divides a cluster's pairs by its size less one, unless this is "raw".
    strata
        Column with the strata.
    psu
        Column with the primary sampling units, if they lie above the model's top level.
    subpopulation
        Column that is 1 or True in the rows to analyse. The other rows still count in the design.
    plausible_values
        The columns that hold each variable's plausible values. The model names the variable.
    imputation
        Column that numbers multiply imputed data sets, stacked one below the other.
    replicate_weights
        Columns with overall replicate weights.
    replicate_method
        How the replicates were made: "fay" (PISA), "brr", "jk1", "jk2" (one replicate a zone) or
        "jk2-full" (two a zone, TIMSS and PIRLS since 2015).
    replicate_base
        Column with the weight that the replicates replicate, if that is not the product of the weights in use.
    fay
        Fay's factor, for "fay".
    jackknife_zone
        Column with the jackknife zones, from which replicates are made: JKZONE in TIMSS.
    jackknife_half
        Column that is 1 in the half of a zone that is doubled and 0 in the other: JKREP in TIMSS.
    """

    within_weight: str | None = None
    total_weight: str | None = None
    cluster_weight: str | dict[str, str] | None = None
    scale: Literal["cluster", "effective", "raw"] = "cluster"
    strata: str | None = None
    psu: str | None = None
    subpopulation: str | None = None
    plausible_values: dict[str, list[str]] | None = None
    imputation: str | None = None
    replicate_weights: list[str] | None = None
    replicate_method: Literal["fay", "brr", "jk1", "jk2", "jk2-full"] | None = None
    replicate_base: str | None = None
    fay: float = 0.5
    jackknife_zone: str | None = None
    jackknife_half: str | None = None

    def __post_init__(self) -> None:
        for name, value in check_options(Survey, vars(self)).items():
            object.__setattr__(self, name, value)
        lengths = {len(columns) for columns in (self.plausible_values or {}).values()}
        zones = self.jackknife_zone
        replicates = self.replicate_weights
        faults = {
            "Give within_weight or total_weight, not both.": self.within_weight and self.total_weight,
            "Every variable needs the same number of plausible values.": len(lengths) > 1 or 0 in lengths,
            "Give plausible_values or imputation, not both.": lengths and self.imputation,
            "jackknife_zone and jackknife_half go together.": bool(zones) != bool(self.jackknife_half),
            "Give replicate_weights or jackknife_zone, not both.": zones and replicates,
            "Jackknife zones need replicate_method 'jk2-full' or 'jk2'.": (
                zones and self.replicate_method not in (None, "jk2", "jk2-full")
            ),
            "Say how the replicate weights were made: replicate_method is 'fay' for PISA.": (
                replicates and not self.replicate_method
            ),
            "replicate_method needs replicate_weights or jackknife_zone.": (
                self.replicate_method and not (zones or replicates)
            ),
            "At least two replicate weights are needed.": replicates is not None and len(replicates) < 2,
            "Replicate weights need the full-sample weight they replicate.": (
                replicates and not (self.weight_columns or self.replicate_base)
            ),
            "fay must be at least 0 and under 1.": not 0 <= self.fay < 1,
            "fay applies only with replicate_method='fay'.": self.fay != Survey.fay and self.replicate_method != "fay",
            "replicate_base applies only with replicates.": self.replicate_base and not self.replicated,
            "The replicates give the errors, so strata and psu would have no effect. Leave them out.": (
                self.replicated and (self.strata or self.psu)
            ),
        }
        for message, faulty in faults.items():
            if faulty:
                raise InputError(message)

    def __repr__(self) -> str:
        given = (field.name for field in fields(self) if getattr(self, field.name) != field.default)
        return printable(f"nw.Survey({', '.join(f'{name}={getattr(self, name)!r}' for name in given)})")

    @property
    def completing(self) -> set[str]:
        """The columns from which completed data sets are made."""
        return {
            *filter(None, [self.imputation]),
            *(name for names in (self.plausible_values or {}).values() for name in names),
        }

    def completed(self) -> "Survey":
        """The same design, for data sets in which the plausible values or imputations are already in place."""
        return replace(self, plausible_values=None, imputation=None)

    @property
    def replicated(self) -> bool:
        return bool(self.replicate_weights or self.jackknife_zone)

    @property
    def person_weight(self) -> str | None:
        return self.within_weight or self.total_weight

    @property
    def weight_columns(self) -> list[str]:
        clusters = self.cluster_weight.values() if isinstance(self.cluster_weight, dict) else [self.cluster_weight]
        return [name for name in (self.person_weight, *clusters) if name]

    @property
    def overall_weight_columns(self) -> list[str]:
        """Those whose product is a person's overall weight."""
        return [self.total_weight] if self.total_weight else self.weight_columns

    @property
    def design_columns(self) -> list[str]:
        return [name for name in (self.strata, self.psu, self.jackknife_zone, self.jackknife_half) if name]

    @property
    def columns(self) -> list[str]:
        """All that a fit reads, beside the model's own."""
        domain = filter(None, (self.subpopulation, self.replicate_base))
        return [*self.weight_columns, *self.design_columns, *domain, *(self.replicate_weights or [])]


NO_SURVEY = Survey()

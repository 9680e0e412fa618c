"""What the results of mixed models share, linear or not."""

from dataclasses import dataclass

from nestwise.errors import InputError
from nestwise.report.summary import Table, number
from nestwise.results.result import Result


@dataclass(frozen=True, eq=False, repr=False)
class WithLevels(Result):
    """A result whose variance divides among its levels."""

    def icc(self, level: float = 0.95) -> Table:
        """Each level's share of the variance that the fixed effects leave. With slopes, averaged over rows."""
        if not self.sample.levels:
            raise InputError("The model has no random terms, so it has no intraclass correlation.")
        found = self.tidy_of(lambda model, theta: model.shares(theta), level).set_index("group")
        return Table.of(found[["estimate", "se", "lower", "upper"]], "Intraclass correlations")

    def _remarks(self) -> dict[str, str]:
        if not self.sample.levels:
            return {}
        icc = ", ".join(f"{name} {number(share)}" for name, share in self.icc()["estimate"].items())
        return {"variance": f"Share of the unexplained variance (ICC): {icc}."}

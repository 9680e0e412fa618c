"""One model, fitted under each of several choices."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

import pandas as pd

from nestwise.report.estimates import beside
from nestwise.report.summary import Printable
from nestwise.results.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Alternatives(Printable):
    _choice: ClassVar[str]  # what differs between the fits
    fits: Mapping[str, Result]

    @property
    def estimates(self) -> pd.DataFrame:
        """Every fit's tidy rows, with a column that names its ``prior`` or ``weighting``."""
        tables = [fit.tidy().assign(**{self._choice: name}) for name, fit in self.fits.items()]
        return pd.concat(tables, ignore_index=True)

    def plot(self) -> "Figure":
        """Each estimate with its interval, in each fit."""
        from nestwise.report.plots.choices import sensitivity

        return sensitivity(self.estimates, self._choice, next(iter(self.fits.values())).wording)

    def _side_by_side(self) -> pd.DataFrame:
        return beside({name: fit.tidy() for name, fit in self.fits.items()})

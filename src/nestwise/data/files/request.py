"""What a caller asks of a file, and what a format's reader hands back."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from nestwise.errors import InputError, unknown

Codes = Sequence[float | str]


@dataclass(frozen=True)
class Request:
    """The options of `read`."""

    columns: Sequence[str] | Callable[[str], bool] | None
    names: Sequence[str] | None
    missing_codes: Codes | Mapping[str, Codes]
    numeric: Sequence[str]
    sheet: str | None
    header: int | None
    separator: str | None
    decimal: str | None
    encoding: str | None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        if self.header is not None and not (isinstance(self.header, int) and self.header >= 1):
            raise InputError(f"header is the number of a line, counted from 1, not {self.header!r}.")

    def select(self, known: Sequence[str]) -> list[str]:
        """The columns to load, out of those that the file has."""
        coded = self.missing_codes if isinstance(self.missing_codes, Mapping) else ()
        if self.columns is None or callable(self.columns):
            wanted = [name for name in known if self.columns is None or self.columns(name)]
        else:
            wanted = list(self.columns)
        times = Counter(known)
        for name in (*wanted, *coded, *self.numeric):
            if name not in times:
                raise unknown("column", name, known)
        for name in wanted:
            if times[name] > 1:
                first, second, *_ = (i for i, other in enumerate(known, 1) if other == name)
                raise InputError(f"Columns {first} and {second} are both named {name!r}. Rename one of them.")
        return list(dict.fromkeys(wanted))

    def codes(self, column: str) -> Codes:
        """The values declared missing in a column."""
        if isinstance(self.missing_codes, Mapping):
            return self.missing_codes.get(column, ())
        return self.missing_codes

    def refuse(self, options: Iterable[str], kind: str) -> None:
        """Stop if an option was given that this kind of file has no use for."""
        for option in options:
            if getattr(self, option) is not None:
                raise InputError(f"{option}= does not apply to {kind}. Leave it out.")


@dataclass(frozen=True)
class Table:
    """The wanted columns of a file, before their text is interpreted."""

    columns: dict[str, pd.Series]  # each indexed by its place in the file
    known: Sequence[str]  # the names of all the file's columns
    unit: str = "row"  # what a place is called
    typed: bool = False  # whether the format itself says which columns are text
    separator: str | None = None
    marks: frozenset[str] = frozenset()  # the decimal marks that the first rows prove
    kinds: dict[str, Any] = field(default_factory=dict)  # the distinct values of words, once `interpret` has them
    variable_labels: dict[str, str] = field(default_factory=dict)
    value_labels: dict[str, dict[float | str, str]] = field(default_factory=dict)

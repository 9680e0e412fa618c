"""How people spell numbers and missing values, and which decimal mark a column uses."""

import re
from collections.abc import Iterable

import pandas as pd

# Missing in any column of a text file or sheet.
MISSING = frozenset(
    ["", ".", "*", "NA", "N/A", "n/a", "n.a.", "N.A.", "<NA>", "NaN", "nan", "NULL", "null", "#N/A", "#NULL!"]
)
# Missing among numbers, in any case, but possibly a category among words. "None" is neither: it may mean 0.
MISSING_AMONG_NUMBERS = frozenset(
    [spelling.lower() for spelling in MISSING]
    + ["-", "--", "---", "–", "—", "?", "..", "...", "…", "missing", "(missing)", "n.a", "\\n", "-nan"]
    + ["#div/0!", "#value!", "#num!", "#ref!", "#name?", "#nv"]
    + ["." + letter for letter in "abcdefghijklmnopqrstuvwxyz"]
)
OTHER_MARK = {".": ",", ",": "."}
EXACT_INTEGERS = 2**53  # floats tell whole numbers apart below this

_SPACERS = " '’\u00a0\u202f\u2009"


def _number(mark: str) -> str:
    grouped = f"[1-9][0-9]{{0,2}}(?:[{OTHER_MARK[mark]}{_SPACERS}][0-9]{{3}})+(?:[{mark}][0-9]*)?"
    plain = f"(?:[0-9]+(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:(?:[eE][-+]?|[dD][-+])[0-9]+)?"
    return f"(?:[-+−]?(?:{grouped}|{plain}|[iI]nf|INF|[iI]nfinity))"


NUMBER = {mark: _number(mark) for mark in OTHER_MARK}
# Meant as a number, though perhaps not readable as one: 45%, $12, (3.5), 1,23,456.
NUMBER_LIKE = f"(?:{NUMBER['.']}|{NUMBER[',']}|[-+−(']?[$€£¥]? ?[-+−]?[0-9０-９.,．]*[0-9０-９][ \u00a0]?[-%$€£)]?)"
_READS_WITH = {mark: re.compile(pattern).fullmatch for mark, pattern in NUMBER.items()}
_reads = re.compile("|".join(NUMBER.values())).fullmatch


def is_number(cell: str) -> bool:
    """Whether a cell is a number with either decimal mark."""
    return _reads(cell) is not None


def proven_marks(cells: Iterable[str]) -> frozenset[str]:
    """The decimal marks without which some cell could not be read: 1,5 proves the comma, 1,234 nothing."""
    marked = {cell for cell in cells if "." in cell or "," in cell}
    readings = ([mark for mark, reads in _READS_WITH.items() if reads(cell)] for cell in marked)
    return frozenset(marks[0] for marks in readings if len(marks) == 1)


def presumed_mark(marks: frozenset[str], separator: str | None) -> str | None:
    """The mark that can be taken as the decimal mark wherever it appears in a file, if there is one."""
    if len(marks) == 1:
        return next(iter(marks))
    return "." if separator in (",", " ") else None


def decimal_mark(cells: pd.Series, marks: frozenset[str], separator: str | None) -> tuple[str, pd.Series]:
    """A column's decimal mark, and the cells such as 1,234 that neither it nor the file settles."""
    marked = cells[cells.str.contains("[.,]")]
    reads = {mark: marked.str.fullmatch(pattern) for mark, pattern in NUMBER.items()}
    proofs = {mark: marked[reads[mark] & ~reads[other]] for mark, other in OTHER_MARK.items()}
    doubtful = marked[reads["."] & reads[","]]
    settled = doubtful.iloc[:0]

    if any(map(len, proofs.values())):
        # Where commas separate values and points mark decimals, "1,2" is a list of answers.
        points_rule = separator == "," and "." in marks
        mark = "." if points_rule else max(reads, key=lambda mark: reads[mark].sum())
        other = OTHER_MARK[mark]
        if len(proofs[other]) or _holding(proofs[mark], other).size:
            return mark, settled  # the odd ones out are stray text, or the column shows its thousands
        return mark, _holding(doubtful, other)

    if doubtful.empty:
        return ".", settled
    seen = "." if "." in doubtful.iloc[0] else ","
    other = OTHER_MARK[seen]
    if _holding(doubtful, other).size:
        return seen, doubtful
    if presumed_mark(marks, separator) == seen:
        return seen, settled
    if marks == {other} and (seen == "," or separator == ";"):
        return other, settled
    three_decimals = seen == "." and not marks and separator != ";" and len(doubtful) == len(cells)
    return seen, settled if three_decimals else doubtful


def to_numbers(cells: pd.Series, mark: str) -> pd.Series:
    """The values of cells that match ``NUMBER[mark]``."""
    plain = cells.str.replace(f"[{OTHER_MARK[mark]}{_SPACERS}]", "", regex=True)
    plain = plain.str.replace(",", ".").str.replace("−", "-").str.replace("[dD]", "e", regex=True)
    values = plain.astype(float)
    whole = not plain.str.contains("[.eEiI]").any() and (values.abs() < EXACT_INTEGERS).all()
    return values.astype("int64") if whole else values


def _holding(cells: pd.Series, character: str) -> pd.Series:
    return cells[cells.str.contains(character, regex=False)]

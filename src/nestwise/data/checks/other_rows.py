"""Rows that are not data: totals, means and subtotals, and headers below the first."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pyarrow import compute

from nestwise.arrays import Bools, Floats, Ints
from nestwise.data.files.numerals import is_number
from nestwise.data.stored import FEW_TEXTS, GLANCE, as_array, as_strings, boxes_numbers, distinct_enough, is_textual
from nestwise.errors import InputError, some

_SUMMARY = (
    r"(?:sub-?|grand )?totals?|sum|mean|average|avg|median|std\.? ?dev\w*|standard deviation|overall|"
    r"(?:ins)?gesamt\w*|(?:zwischen)?summe|mittelwert|durchschnitt|moyenne|somme|totale|totaal|suma|promedio|média|"
    r"gemiddelde|summa|итого|всего|合计|总计|合計|平均"
)
_LABEL = rf"\W*(?:{_SUMMARY})\W*(?:\(.*\))?"  # the whole cell, as in "Total:" or "Mean (all pupils)"
_CERTAIN = r"sub-?total|grand total|zwischensumme"  # never the name of a category
_STATISTIC = r"n|count|min|max|minimum|maximum|sd|std|all"  # also names and answers, so labels only among numbers
_MENTION = rf"(?:^|[\s(*_-])(?:{_SUMMARY}|all)(?:$|[\s.:)*_-])|^\s*(?:{_STATISTIC})\s*$"  # as in "School 3 total"
_QUALTRICS = '{"ImportId"'
_mentions = re.compile(_MENTION, re.ASCII).search  # as Arrow reads it

LABEL_COLUMNS = 2  # text columns at the left that are searched for labels, even if no model uses them
_HEADER_ROWS = 3  # survey tools add one or two
_FOOT = 8  # rows at the end that may be summaries and notes
_ROUNDING = 0.02  # in SDs: a summary that is rounded more than this cannot be told from a chance match
_REPEATS = 5  # a column holds answers, not names, if its values occur this often on average
_FEW_ROWS = 10  # below this, a value that occurs once or equals a sum is no surprise
_SENTENCE = 3  # words
_BORNE_OUT = 2 / 3  # of a label's rows must hold summaries; not all, as a tiny cluster's mean proves nothing
_DECIMALS = 6  # more than a summary is compared to
_HALF_DIGIT = 0.51  # the most that rounding moves a number, in units of its last digit, with a margin
_CONSTANT = 1e-12  # a column whose SD is a smaller part of its sum does not vary
_EXACT_SUM = 1e-9  # the relative error of a total that was not rounded
_NO_ROWS = np.zeros(0, int)


class _Text(NamedTuple):
    """A column that may hold labels or headers."""

    name: Any
    cells: Any  # an array
    kinds: Any  # an array with each of its values at least once, in order of appearance

    @classmethod
    def of(cls, name: Any, cells: Any, kinds: Any = None) -> "_Text":
        if kinds is None and boxes_numbers(cells):
            kinds = cells[:0]
        elif kinds is None and cells.dtype == object:  # any objects, even lists, which cannot be hashed
            kinds = distinct_enough(pd.arrays.ArrowStringArray(as_strings(cells).cast("large_string")))
        elif kinds is None:
            kinds = distinct_enough(cells)
        return cls(name, cells, np.asarray(kinds, object) if len(kinds) <= FEW_TEXTS else kinds)


def refuse_other_rows(
    frame: pd.DataFrame,
    used: Iterable[Any],
    unit: str = "the row with index",
    arrays: Mapping[Any, Any] = {},
    kinds: Mapping[Any, Any] = {},
) -> None:
    """Stop at rows that are not data. The message calls a row ``unit``, followed by its index.

    ``arrays`` and ``kinds`` are the cells and the distinct values of any columns for which the caller has them.
    """
    if len(frame) < 2:
        return
    wanted = set(used)
    names = frame.columns.tolist()
    dtypes = frame.dtypes.tolist()
    in_use = [i for i, name in enumerate(names) if name in wanted]
    textual = [i for i, dtype in enumerate(dtypes) if is_textual(dtype)]

    def array(i: int) -> Any:
        return arrays[names[i]] if names[i] in arrays else as_array(frame.iloc[:, i])

    searched = sorted({*textual[:LABEL_COLUMNS], *set(textual).intersection(in_use)})
    texts = [_Text.of(names[i], array(i), kinds.get(names[i])) for i in searched]
    labels = (
        [*texts, _Text.of(None, as_array(frame.index))]
        if is_textual(frame.index.dtype) and frame.index.nlevels == 1
        else texts
    )

    def refuse(rows: Ints, finding: str) -> InputError:
        others = f" So {'does' if len(rows) == 2 else 'do'} {some(frame.index[rows[1:]])}." if len(rows) > 1 else ""
        return InputError(
            f"{unit.capitalize()} {frame.index[rows[0]]} {finding}.{others} Delete such rows, or change the text "
            "if they are data."
        )

    if texts and len(rows := _header_rows(frame, texts)):
        cells = (repr(cell) for text in texts if isinstance(cell := text.cells[rows[0]], str))
        raise refuse(rows, f"holds {some(cells, 3)}, and looks like another header")
    for text in labels:
        rows = _summary_rows(text.cells, frame, in_use) if _mentions_summary(text.kinds) else _NO_ROWS
        if len(rows) or len(rows := _lone_summaries(text, frame, in_use)):
            raise refuse(rows, f"is labelled {text.cells[rows[0]]!r}, and looks like a summary of other rows")
    numeric = [i for i in in_use if dtypes[i].kind in "iuf"]
    if len(frame) > _FEW_ROWS and len(numeric) > 1 and _ends_in_totals(map(array, numeric)):
        raise InputError(f"{unit.capitalize()} {frame.index[-1]} holds the totals of the rows above it. Delete it.")


def _mentions_summary(kinds: Any) -> bool:
    if len(kinds) <= FEW_TEXTS:
        return any(_mentions(kind.lower()) for kind in kinds if isinstance(kind, str))
    return bool(compute.any(compute.match_substring_regex(as_strings(kinds), _MENTION, ignore_case=True)).as_py())


def _header_rows(frame: pd.DataFrame, texts: list[_Text]) -> Ints:
    """Rows that repeat the columns' names, and first rows that hold a survey's questions."""
    rows = []
    if len(texts) > 1 or any(_opens_with_question(text.kinds) for text in texts):
        heads = [_head(text.cells) for text in texts]
        rows = [row for row in range(min(_HEADER_ROWS, len(frame))) if _holds_questions(frame, heads, row)]
    if len(texts) > 1 and all(_equals(text.kinds, text.name).any() for text in texts[:2]):
        rows.extend(np.flatnonzero(_equals(texts[0].cells, texts[0].name) & _equals(texts[1].cells, texts[1].name)))
    return np.array(sorted(set(rows)), int)


def _head(cells: Any) -> list[Any]:
    """The first cells, with None where they are missing."""
    head = np.array(cells[:GLANCE], object)
    head[pd.isna(head)] = None
    return head.tolist()


def _opens_with_question(kinds: Any) -> bool:
    """What it takes for one column of text alone to show a header."""
    first = (cell for cell in kinds[:_HEADER_ROWS] if isinstance(cell, str))
    return any(_is_question(cell) or cell.startswith(_QUALTRICS) for cell in first)


def _holds_questions(frame: pd.DataFrame, heads: list[list[Any]], row: int) -> bool:
    """Whether a row has text of its own in every column that otherwise holds numbers or a few answers."""
    cells = [(head[row], head) for head in heads if isinstance(head[row], str)]
    if not any(head.count(cell) == 1 or cell.startswith(_QUALTRICS) for cell, head in cells):
        return False
    strangers = []
    for cell, head in cells:
        if cell.startswith(_QUALTRICS):
            return True
        if is_number(cell.strip()):
            return False
        below = [value for value in head[_HEADER_ROWS:] if value is not None]
        answers = list(set(map(str, below)))
        if len(below) >= _FEW_ROWS and (_REPEATS * len(answers) <= len(below) or _mostly_numbers(answers)):
            if head.count(cell) > 1:
                return False
            strangers.append(cell)
    if not strangers:
        return False
    has_numbers = bool(frame.iloc[[row]].select_dtypes("number").notna().any(axis=None))
    if sum(map(_is_question, strangers)) > has_numbers:  # beside numbers, one question is a person's comment
        return True
    if len(strangers) < 2:
        return False
    if "Response" in strangers:  # SurveyMonkey
        return True
    are_sentences = all(len(cell.split()) >= _SENTENCE for cell in strangers)
    return len(set(strangers)) > 1 and (are_sentences or not has_numbers)  # one person may refuse every question


def _is_question(cell: str) -> bool:
    return cell.rstrip().endswith("?") and " " in cell


def _summary_rows(cells: Any, frame: pd.DataFrame, in_use: list[int]) -> Ints:
    """The rows whose label mentions a summary, if their place or their values bear that out."""
    texts = as_strings(cells)
    kinds = texts.drop_null().unique()
    mentions = compute.match_substring_regex(compute.utf8_lower(kinds), _MENTION)
    if not mentions.true_count:
        return _NO_ROWS
    labelled = np.asarray(compute.is_in(texts, kinds.filter(mentions)))
    others = kinds.filter(compute.invert(mentions))[:GLANCE].to_pylist()
    among_numbers = _mostly_numbers(others)
    is_key = among_numbers and len(others) >= _FEW_ROWS  # ids or measurements, not the answers to an item
    foot = _foot(frame, labelled)
    sums = _Sums(_numbers(frame, in_use), labelled)

    places = pd.Series(np.flatnonzero(labelled))
    for text, group in places.groupby(np.asarray(texts.filter(labelled)), sort=False):
        rows = group.to_numpy()
        label = str(text).lower()
        is_label = re.fullmatch(_LABEL, label) is not None
        ends_table = len(rows) == 1 and rows[0] >= foot
        if (ends_table and (is_label or among_numbers)) or (is_label and (is_key or re.search(_CERTAIN, label))):
            return rows
        tried = rows[:_FEW_ROWS].tolist()
        if sum(map(sums.summarises, tried)) > _BORNE_OUT * len(tried):
            return rows
    return _NO_ROWS


def _lone_summaries(text: _Text, frame: pd.DataFrame, in_use: list[int]) -> Ints:
    """First or last rows that sum up the others under a label of their own, whatever it says: National, M, Ø."""
    if len(frame) <= _FEW_ROWS or not 0 < _REPEATS * len(text.kinds) <= len(frame):
        return _NO_ROWS
    first, last = text.cells[0], text.cells[-1]
    is_newest = isinstance(last, str) and last == str(text.kinds[-1])
    if not _occurs_once(text.cells, first) and not (is_newest and _occurs_once(text.cells[-FEW_TEXTS:], last)):
        return _NO_ROWS
    codes = pd.factorize(as_strings(text.cells).to_pandas())[0] + 1
    labelled = np.bincount(codes)[codes] == 1
    shared = np.flatnonzero(~labelled)
    if not len(shared):
        return _NO_ROWS
    labelled[min(shared[0], _FOOT) : max(shared[-1], len(frame) - _FOOT)] = False
    sums = _Sums(_numbers(frame, in_use), labelled)
    return np.array([row for row in np.flatnonzero(labelled).tolist() if sums.prove(row)], int)


def _occurs_once(cells: Any, cell: Any) -> bool:
    """In sorted data, the first few cells settle it."""
    return isinstance(cell, str) and all(_equals(part, cell).sum() == 1 for part in (cells[:FEW_TEXTS], cells))


def _foot(frame: pd.DataFrame, labelled: Bools) -> int:
    """The row from which a table holds only labelled rows and notes. A short table has no foot."""
    if len(frame) <= _FEW_ROWS:
        return len(frame)
    is_note = (frame.iloc[-_FOOT:].notna().sum(axis=1).to_numpy() <= 1) & (frame.shape[1] > 1)
    is_data = ~labelled[-_FOOT:] & ~is_note
    return len(frame) - _FOOT + int(np.flatnonzero(is_data).max(initial=-1)) + 1


class _Sums:
    """The sums and means that a summary row could hold: those of all unlabelled rows, or of a run of them."""

    def __init__(self, numbers: Floats, labelled: Bools) -> None:
        self.numbers = numbers
        self.data = np.flatnonzero(~labelled)
        self.edges = np.r_[0, np.flatnonzero(np.diff(self.data) > 1) + 1, len(self.data)]  # of the runs, in data
        self._moments: dict[tuple[int, int], list[tuple[int, float, float]]] = {}

    def summarises(self, row: int) -> bool:
        """Whether most of a row's numbers sum up all the data, or the run above or below it."""
        edge = int(np.searchsorted(self.edges, np.searchsorted(self.data, row)))
        neighbours = pairwise(self.edges[max(edge - 1, 0) : edge + 2].tolist())
        for first, last in [(0, len(self.data)), *neighbours]:
            matches = list(self._matches(row, first, last))
            if matches and 2 * sum(matches) >= len(matches):
                return True
        return False

    def prove(self, row: int) -> bool:
        """Whether a row sums up all the data in so many columns that its label need not say so."""
        matches = list(self._matches(row, 0, len(self.data)))
        return sum(matches) >= max(2, _BORNE_OUT * len(matches))

    def _matches(self, row: int, first: int, last: int) -> Iterator[bool]:
        """For each column that varies, whether the cell is its sum or mean, to as many decimals as the cell has."""
        if (first, last) not in self._moments:
            columns = (column[np.isfinite(column)] for column in self.numbers[self.data[first:last]].T)
            self._moments[first, last] = [(len(own), own.sum(), own.std() if len(own) else 0) for own in columns]
        for cell, (n, total, sd) in zip(self.numbers[row], self._moments[first, last], strict=True):
            if np.isfinite(cell) and sd > _CONSTANT * abs(total):
                decimals = len(np.format_float_positional(cell, precision=_DECIMALS).partition(".")[2])
                tolerance = min(_HALF_DIGIT * 10.0**-decimals, _ROUNDING * sd)
                yield abs(cell - total) <= tolerance or (n > 2 and abs(cell - total / n) <= tolerance)


def _ends_in_totals(columns: Iterable[Any]) -> bool:
    """Whether the last row, whatever its label, holds the sums of two or more columns of numbers, and of most."""
    sums = others = 0
    for column in map(np.asarray, columns):
        if column.dtype.kind in "iuf" and np.isfinite(last := float(column[-1])):
            above = column[:-1]
            with np.errstate(all="ignore"):
                total = above.sum(dtype=float)
                total = np.nansum(above, dtype=float) if np.isnan(total) else total  # which copies the column
            is_sum = bool(abs(last - total) < _EXACT_SUM * abs(last) and np.count_nonzero(above) >= _FEW_ROWS)
            sums += is_sum
            others += not is_sum
            if others > sums + 1:  # the first columns settle it, so an ordinary frame costs two sums
                return False
    return sums >= max(2, others)


def _numbers(frame: pd.DataFrame, positions: list[int]) -> Floats:
    """(rows, columns), with NaN for whatever is not a number."""
    numbers = []
    for column in (frame.iloc[:, i] for i in positions):
        if column.dtype.kind == "O" and _mostly_numbers(column.iloc[:GLANCE].dropna().tolist()):
            column = pd.to_numeric(column.astype(object), errors="coerce")
        if column.dtype.kind in "iuf":
            numbers.append(column.to_numpy(float, na_value=np.nan))
    return np.reshape(numbers, (len(numbers), len(frame))).T


def _equals(cells: Any, value: Any) -> Bools:
    if len(cells) <= FEW_TEXTS:
        return np.array([isinstance(cell, str) and cell == value for cell in np.asarray(cells, object)], bool)
    return np.asarray(pd.array(cells, cells.dtype, copy=False).isin([value]))


def _mostly_numbers(values: list[Any]) -> bool:
    times = Counter(map(str, values))
    return 2 * sum(n for text, n in times.items() if is_number(text.strip())) > len(values)

"""Find the table among the rows of a text file or sheet: its header, its data and what surrounds them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from nestwise.data.files.numerals import MISSING, is_number, proven_marks
from nestwise.data.files.request import Request
from nestwise.errors import InputError, count, some

Row = tuple[int, list[str]]  # a line or row number, and its cells

_SAMPLE_ROWS = 50  # a sample has at least so many rows
_SAMPLE_CELLS = 2000  # and so many cells


@dataclass(frozen=True)
class Layout:
    """Where the data are."""

    names: list[str]
    positions: list[int]  # of the named columns within a row
    width: int  # cells in a complete row
    start: int  # the first line that may hold data
    marks: frozenset[str]  # the decimal marks that the first rows prove

    def locate(self, wanted: Sequence[str]) -> dict[str, int]:
        """The position of each wanted column, and of the first, which may label a row as a total."""
        positions = dict(zip(self.names, self.positions, strict=True))
        return {name: positions[name] for name in [*wanted, *self.names[:1]]}


def sample(rows: Iterable[Row], start: int = 1) -> list[Row]:
    """The first rows from `start` on that are not empty, without stray spaces."""
    taken: list[Row] = []
    size = 0
    for line, cells in rows:
        if line >= start and any(cells := [cell.strip() for cell in cells]):
            taken.append((line, cells))
            size += len(cells)
        if len(taken) >= _SAMPLE_ROWS and size >= _SAMPLE_CELLS:
            break
    return taken


def find_layout(rows: list[Row], request: Request, unit: str) -> Layout:
    """The layout that a sample of rows shows."""
    if request.header is not None and (not rows or rows[0][0] != request.header):
        raise InputError(f"header={request.header} points at an empty {unit}. Count from 1.")
    if not rows:
        raise InputError("The file is empty.")

    if request.names is not None:
        if not (header := list(request.names)):
            raise InputError("names is empty. Give a name for each column.")
        repeated = [cell.lower() for cell in rows[0][1]] == [name.lower() for name in header]
        body = rows[1:] if repeated or request.header else rows
    else:
        (line, header), *body = rows if request.header else rows[_header_index(rows) :]
        if not request.header and _is_data(header, body):
            raise InputError(
                f"The file seems to have no header: {unit} {line} holds {some(header)}. "
                f"Name the columns with names=, or give header={line} if these are their names."
            )
    if not body:
        raise InputError("The file has column names but no rows of data.")

    positions = [i for i, name in enumerate(header) if name or any(any(row[i : i + 1]) for _, row in body)]
    names = [" ".join(header[i].split()) or f"column_{i + 1}" for i in positions]
    marks = proven_marks(chain.from_iterable(cells for _, cells in body))
    return Layout(names, positions, len(header), body[0][0], marks)


def data_rows(rows: Iterable[Row], layout: Layout, unit: str) -> Iterator[Row]:
    """The rows of data, without empty rows, comments, and notes set apart below the table."""
    notes: list[Row] = []  # lone texts after a gap: data after all, if more data follow
    gap = False
    for row in rows:
        line, cells = row
        if line < layout.start:
            continue
        lead = _lead(cells)
        if not lead:
            gap = True
        elif lead.startswith("#") and len(cells) < layout.width:
            continue
        elif gap and layout.width > 1 and _filled(cells) == 1 and " " in lead and not is_number(lead):
            notes.append(row)
        else:
            yield from (_complete(own, layout.width, unit) for own in (*notes, row))
            notes = []
            gap = False


def _complete(row: Row, width: int, unit: str) -> Row:
    line, cells = row
    if len(cells) < width or (len(cells) > width and _filled(cells[width:])):
        raise InputError(
            f"There are {count(width, 'column name')}, but {unit} {line} has {count(len(cells), 'value')}: "
            f"{some(map(repr, cells), 8)}. Give every {unit} one value for each name, and put quotes around "
            "values that contain the separator. If the layout was misjudged, give separator= or header=."
        )
    return row


def _header_index(rows: list[Row]) -> int:
    """The first row that is not a title, a comment or a heading over groups of columns."""
    filled = [_filled(cells) for _, cells in rows]
    usual = sorted(filled)[len(filled) * 3 // 4]
    has_numbers = any(is_number(cell) for _, cells in rows for cell in cells)
    for i, (line, cells) in enumerate(rows[:-1]):
        next_line, following = rows[i + 1]
        names_follow = has_numbers and not any(cell and _is_value(cell) for cell in following)
        comment = cells[0].startswith("#") and (names_follow or len(cells) != len(following))
        outdone = filled[i + 1] > filled[i] or (next_line > line + 1 and filled[i + 1] >= usual)
        if not (2 * filled[i] <= usual or comment or (names_follow and outdone)):
            return i
    return len(rows) - 1


def _is_data(header: list[str], body: list[Row]) -> bool:
    """Whether a supposed header holds numbers, and never a word above a column of numbers."""
    if not any(map(is_number, header)):
        return False
    return not any(
        not _is_value(name) and any(is_number(cells[i]) for _, cells in body if i < len(cells))
        for i, name in enumerate(header)
    )


def _is_value(cell: str) -> bool:
    return cell in MISSING or is_number(cell)


def _lead(cells: list[str]) -> str:
    return next(filter(None, map(str.strip, cells)), "")


def _filled(cells: list[str]) -> int:
    return sum(map(bool, map(str.strip, cells)))

"""The one exception that bad input raises, and the phrases its messages share."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from itertools import islice

from nestwise.text import printable, visible


class InputError(ValueError):
    """The data or the options cannot be used. The message names the cause and the remedy."""

    def __str__(self) -> str:
        return printable(visible(super().__str__(), keep="\n"))


def some(values: Iterable[object], limit: int = 5) -> str:
    """The first few values as text: ``a, b, c, d, e, …``."""
    shown = [str(value) for value in islice(values, limit + 1)]
    return ", ".join(shown[:limit] + ["…"] * (len(shown) > limit))


def listed(words: Sequence[str]) -> str:
    """``a, b and c``."""
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else words[0]


def count(number: int, noun: str, plural: str = "") -> str:
    """``1 row`` or ``1,200 rows``."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def subject(names: Sequence[str]) -> str:
    """``'x' is`` or ``'x', 'z' are``."""
    return f"{some(map(repr, names))} {'is' if len(names) == 1 else 'are'}"


def unknown(kind: str, name: object, known: Iterable[object]) -> InputError:
    """The error for a name that does not exist, with the nearest one that does."""
    names = {str(option).lower(): str(option) for option in known}
    close = get_close_matches(str(name).lower(), names, n=1)
    listed = f"There are: {some(names.values(), 12)}." if names else "There are none."
    hint = f"Did you mean {names[close[0]]!r}?" if close else listed
    return InputError(f"There is no {kind} {name!r}. {hint}")

"""One id, category or column name in two spellings."""

import re
import unicodedata
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute

from nestwise.data.stored import FEW_TEXTS, as_strings
from nestwise.errors import InputError

_TYPESET = str.maketrans("‘’ʼ‐‑–—−", "'''-----", "\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff")
_LATIN = "àáâãäåçèéêëìíîïñòóôõöùúûüý"
_UNACCENTED = str.maketrans(_LATIN, "aaaaaaceeeeiiiinooooouuuuy", "\u0307")  # the dot that İ keeps in lower case
_LONGEST_CODE = 3  # characters; in longer text an accent is a matter of spelling, but Å may be the category after Z
_joint = re.compile(r"(?<=[a-z])(?:[-_.,] ?| - )(?=[a-z])")  # St. Mary, St Mary, St-Mary
_whole_number = re.compile(r"(?:\+|(-))?0*([0-9]+)(?:[.,]0+)?").fullmatch
_power_of_ten = re.compile(r"[0-9](?:\.[0-9]+)?e\+[01][0-9]").fullmatch  # R writes 100000 as 1e+05
_shortened = re.compile(r"[0-9](?:[.,][0-9]{1,5})?E\+[12][0-9]").fullmatch
_SHORTENED_FROM = 1e11  # Excel shows numbers of twelve digits or more as 1.23457E+11, and saves a CSV file so
_DIGITS_LEFT = 6
_iso_date = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[t ][0-9]{2}:[0-9]{2}.*)?").fullmatch
# All text that ``meaning`` changes in more than its case and leading zeros.
_IRREGULAR = (
    r"""[^ -~]|^[ +'"-]|[ .'"]$|  |[.,]0+$|^[0-9]{4}-[0-9]{2}-[0-9]{2}|[A-Za-z](?:[-_.,] ?| - )[A-Za-z]|[eE]\+"""
)


def meaning(value: Any) -> str:
    """A value as text that is the same whatever its type, case, blanks, accents, padding or time zone."""
    text = str(value)
    if text.isascii() and text.isalnum() and text[0].isalpha():
        return text.lower()
    text = " ".join((text.lower() if text.isascii() else folded(text)).split())
    if text.startswith(("'", '"')):  # a spreadsheet's mark of text, or quotes that were not taken off
        text = text.strip("'\" ")
    if len(text) > _LONGEST_CODE and not text.isascii():
        text = text.translate(_UNACCENTED)
    if text[:1].isalpha():
        return text if text.replace(" ", "").isalnum() else _joint.sub(" ", text.removesuffix("."))
    if number := _whole_number(text):
        return (number[1] or "") + number[2]
    if _power_of_ten(text) and float(text).is_integer():
        return str(int(float(text)))
    if _iso_date(text):
        with suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(text.upper())
            return str(moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment)
    return text


def is_deliberate(column: Any) -> bool:
    """Whether the user has said that values which look alike are different, by making them ordered categories."""
    return isinstance(column.dtype, pd.CategoricalDtype) and bool(column.dtype.ordered)


def refuse_two_spellings(name: str, kinds: Any) -> None:
    """Stop if two of the distinct values of a column of ids or categories seem to mean the same."""
    if is_deliberate(kinds) or (len(kinds) > FEW_TEXTS and _plainly_differ(kinds)):
        return
    values = np.asarray(kinds, object)
    first_spellings: dict[str, Any] = {}
    for value in values:
        if (first := first_spellings.setdefault(meaning(value), value)) is not value:
            raise InputError(
                f"{name!r} holds both {_pair(first, value)}. If they mean the same, spell them alike. If not, "
                f"rename one, or say so with pd.Categorical(data[{name!r}], ordered=True)."
            )
    if kinds.dtype == object:
        dates = {getattr(value, "tzinfo", None) is None: value for value in values if isinstance(value, date)}
        if len(dates) > 1:
            raise InputError(
                f"{name!r} holds dates with and without a time zone: {dates[False]} and {dates[True]}. "
                "Give all of them one, or none."
            )


def _plainly_differ(kinds: Any) -> bool:
    """Whether many texts all differ in meaning, found without taking each through Python. False leaves it open."""
    kinds = np.asarray(kinds) if isinstance(kinds, pd.Categorical) else kinds
    if pd.api.types.infer_dtype(kinds) != "string":
        return False
    texts = pa.table([as_strings(kinds)], ["text"])[0].combine_chunks()
    if texts.null_count:
        return False
    irregular = compute.match_substring_regex(texts, _IRREGULAR)
    meanings = pa.array([meaning(text) for text in texts.filter(irregular).to_pylist()], texts.type)
    keys = compute.replace_with_mask(compute.ascii_lower(texts), irregular, meanings)
    return len(compute.ascii_ltrim(keys, "0").unique()) == len(texts)


def refuse_respelled(name: str, new: pd.Index, fitted: pd.Index, deliberate: bool) -> None:
    """Stop if ids in new data would miss the fitted units that they stand for."""
    new_kind, fitted_kind = _kind(new), _kind(fitted)
    if new_kind and fitted_kind and new_kind != fitted_kind:
        raise InputError(
            f"{name!r} holds {fitted_kind} in the fitted data, such as {_shown(fitted[0])}, but {new_kind} in the "
            f"new data, such as {_shown(new[0])}. Store the ids alike in both."
        )
    unseen = new[fitted.get_indexer(new) < 0]
    if deliberate or unseen.empty:
        return
    known = {meaning(value): value for value in fitted.tolist()}
    for value in unseen.tolist():
        if (key := meaning(value)) in known:
            raise InputError(
                f"{name!r} is spelled in two ways in the fitted and the new data: {_pair(known[key], value)}. "
                "Spell them alike, or rename one if they are different units."
            )


def refuse_rounded(name: str, ids: pd.Index, dtype: Any) -> None:
    """Stop at ids that have lost digits, so that units may have merged. ``dtype`` is that of their column."""
    if ids.empty or dtype.kind not in "fOU":
        return
    if dtype.kind == "f":
        largest = np.abs(np.asarray(ids, float)).max()
        if largest >= 2.0 ** (np.finfo(f"f{dtype.itemsize}").nmant + 1):
            raise InputError(
                f"{name!r} holds ids such as {largest:.0f} as floats, which cannot keep all their digits, so "
                f"units may have merged. Read it again as text: nw.read does, and so does pandas with "
                f"dtype={{{name!r}: str}}."
            )
        if largest < _SHORTENED_FROM:
            return
        long = [f"{own:.0f}".rstrip("0") for own in ids.tolist() if own >= _SHORTENED_FROM]
        example = f"{largest:.5E}" if long and max(map(len, long)) <= _DIGITS_LEFT else None
    else:
        spread = np.asarray(ids if len(ids) <= FEW_TEXTS else ids[:: len(ids) // FEW_TEXTS], object)
        example = next((own for own in spread if isinstance(own, str) and _shortened(own)), None)
    if example:
        raise InputError(
            f"{name!r} holds ids such as {example}, as a spreadsheet shortens long ones, so units may have merged. "
            "Export them again as text. If they are complete, convert the column to integers."
        )


def same_name(first: object, second: object) -> bool:
    """Whether two column names differ at most in case, blanks and punctuation."""
    return re.sub(r"[\W_]", "", folded(str(first))) == re.sub(r"[\W_]", "", folded(str(second)))


def folded(text: str) -> str:
    """In lower case and one Unicode form, without typographic variants and invisible marks."""
    return unicodedata.normalize("NFKC", text).translate(_TYPESET).casefold()


def _kind(ids: pd.Index) -> str | None:
    """What all of some ids are, if they are of one kind."""
    if ids.empty:
        return None
    if ids.dtype.kind == "M":
        return "dates with a time zone" if getattr(ids, "tz", None) else "dates without a time zone"
    return "numbers" if ids.dtype.kind in "iuf" else "text" if ids.inferred_type == "string" else None


def _shown(value: Any) -> str:
    return repr(value.item() if isinstance(value, np.generic) else value)


def _pair(first: Any, second: Any) -> str:
    """Two values, with their characters' codes if they would look the same in print."""
    shown = _shown(first), _shown(second)
    if len({unicodedata.normalize("NFC", text) for text in shown}) == 1:
        return f"{shown[0]} and {shown[1]}, in different Unicode forms ({first!a} and {second!a})"
    return " and ".join(shown)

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

from nestwise.data.stored import FEW_TEXTS
from nestwise.errors import InputError

_TYPESET = str.maketrans("‘’ʼ‐‑–—−", "'''-----", "\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufeff")
_whole_number = re.compile(r"\+?0*([0-9]+)(?:[.,]0+)?").fullmatch
_iso_date = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[t ][0-9]{2}:[0-9]{2}.*)?").fullmatch
# All text that ``meaning`` changes in more than its case and leading zeros.
_IRREGULAR = r"[^ -~]|^[ +]|[ .]$|  |[.,]0+$|^[0-9]{4}-[0-9]{2}-[0-9]{2}"


def meaning(value: Any) -> str:
    """A value as text that is the same whatever its type, case, blanks, Unicode form, padding or time zone."""
    text = str(value)
    text = " ".join((text.lower() if text.isascii() else _folded(text)).split())
    if text[:1].isalpha():
        return text.removesuffix(".")
    if number := _whole_number(text):
        return number[1]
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
    try:
        texts = pa.table([pa.array(kinds)], ["text"])[0].combine_chunks()
    except UnicodeError:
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


def same_name(first: object, second: object) -> bool:
    """Whether two column names differ at most in case, blanks and punctuation."""
    return re.sub(r"[\W_]", "", _folded(str(first))) == re.sub(r"[\W_]", "", _folded(str(second)))


def _folded(text: str) -> str:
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

"""Tell text that stands for an amount, a date or a duration from text that names a category."""

import re
from collections import Counter
from collections.abc import Iterable
from enum import Enum, auto

import numpy as np

from nestwise.arrays import Bools


class Reading(Enum):
    NUMBER = auto()  # 12, 1,5
    QUANTITY = auto()  # 40%, $4,000, 2024-01-05, 1:30, 12 kg
    ANSWER = auto()  # a band or a labelled point of a scale: 3+, <5, 18-24, 5 = agree
    WORD = auto()


_DIGITS = r"(?:\d+(?:[.,'’ ]\d+)*\.?|[.,]\d+)"
_NUMBER = rf"[-+−–]?{_DIGITS}(?:[ed][-+]?\d+)?"
_CURRENCY = r"(?:[a-z]{0,2}[$€£¥₹₩₽₪₺¢]|usd|eur|gbp|chf|jpy|cny|cad|aud|inr|[sdn][eko]k|kr\.?|rs\.?|zł)"
_TIME_UNIT = r"(?:[ymwdhs]|ms|(?:yr|year|mo|month|wk|week|day|hr|hour|min|minute|sec|second)s?)\.?"
_UNIT = rf"(?:[%‰]|{_CURRENCY}|{_TIME_UNIT}|°[cf]?|[kmcµμ]?[gml]|k|bn|lbs?|oz|ft|in|pts?|points?|percent)"
_AMOUNT = rf"[-+−]?(?:{_CURRENCY} ?)?{_NUMBER}(?: ?{_UNIT}(?:/\w+)?){{0,2}}"
_MONTH = (
    r"(?:jan(?:uary?)?|feb(?:ruary?)?|mar(?:ch)?|märz?|apr(?:il)?|ma[yi]|jun[ei]?|jul[yi]?|aug(?:ust)?|"
    r"sep(?:t|tember)?|o[ck]t(?:ober)?|nov(?:ember)?|de[cz](?:ember)?)\.?"
)
_DAY = r"\d{1,2}(?:st|nd|rd|th|\.)?"
_CLOCK = r"\d+(?::\d\d){1,3}(?:[.,]\d+)?(?: ?[ap]\.?m\.?)?"
_DATES = [
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"\d\d?[-/.]\d\d?[-/.](?:\d\d){1,2}",
    rf"{_DAY}[-/ ]?{_MONTH}(?:,?[-/ ]?\d{{2,4}})?",
    rf"{_MONTH}[-/ ](?:{_DAY},? )?\d{{1,4}}",
    r"(?:19|20)\d\d(?:[-/m](?:0?[1-9]|1[0-2])|-?[qw]\d\d?)",
    r"\d{4}年\d\d?月(?:\d\d?日)?",
]
_QUANTITIES = [
    rf"[(~≈']? ?{_AMOUNT}(?:\)|-|,-|\*+)?",
    rf"(?:[a-z]+day,? |[a-z]{{3}},? )?(?:{'|'.join(_DATES)})(?:[t,: ]+{_CLOCK}.*)?",
    rf"-?(?:\d+ days?,? \+?)?{_CLOCK}",
    rf"(?:pt?)?(?:{_DIGITS} ?{_TIME_UNIT}[t, ]*){{1,4}}(?:\d\d)?",  # 1h30, 2 years 3 months, PT5M
    r"(?:\d+ )?\d+/\d+|\d*[¼½¾]",
    r"\d+['’] ?\d+(?:\"|”|'')?|\d+;\d\d?",  # feet and inches; an age in years and months
    rf"{_NUMBER} ?(?:±.+|[x×] ?10\^?[-−]?\d+)|[-+]?\d*\.\d+[-+]\d{{3}}",  # Fortran drops the D of a long exponent
]
_ANSWERS = [
    rf"(?:[<>]=?|[≤≥]|under|over|below|above|up to|at least|at most|(?:less|more|fewer) than) ?{_AMOUNT}(?: \w+)?",
    rf"{_AMOUNT} ?(?:\+|plus|(?:or|and|&) \w+)(?: ?\w+)?",
    rf"{_AMOUNT} ?(?:[-–—]|to) ?{_AMOUNT}(?: \w+)?",
    r"-?\d+ ?[-–=:.(] ?[^\W\d].+|[^\W\d].+\(-?\d+\)",
]
_is_number = re.compile(_NUMBER).fullmatch
_is_quantity = re.compile("|".join(_QUANTITIES)).fullmatch
_is_answer = re.compile("|".join(_ANSWERS)).fullmatch
_number_and_unit = re.compile(rf"{_NUMBER}( \D+?|[^\d\s]{{3,}}?)s?").fullmatch
_years = re.compile(r"(\d{4})[-/](?:\d\d)?(\d\d)").fullmatch


def readings(values: Iterable[object]) -> dict[Reading, Bools]:
    """Which of a column's distinct values have each reading."""
    texts = [" ".join(str(value).lower().split()) for value in values]
    found = [_reading(text) for text in texts]
    # Any word is a unit if it follows most of the numbers: 3 books, 12 books. Labels differ: 1 low, 2 high.
    units = [match[1] if (match := _number_and_unit(text)) else None for text in texts]
    times = Counter(units)
    for i, unit in enumerate(units):
        if unit and found[i] is Reading.WORD and 2 * times[unit] > max(len(texts), 2):
            found[i] = Reading.QUANTITY
    return {reading: np.array([own is reading for own in found], bool) for reading in Reading}


def _reading(text: str) -> Reading:
    if (years := _years(text)) and (int(years[1]) + 1) % 100 == int(years[2]):
        return Reading.WORD  # a school year, such as 2010/11
    if _is_number(text):
        return Reading.NUMBER
    if _is_quantity(text):
        return Reading.QUANTITY
    return Reading.ANSWER if _is_answer(text) else Reading.WORD

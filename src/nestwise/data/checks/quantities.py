"""Tell text that stands for an amount, a date or a duration from text that names a category."""

import re
from collections import Counter
from collections.abc import Iterable
from enum import Enum, auto

import numpy as np

from nestwise.arrays import Bools
from nestwise.data.checks.spellings import folded

MOST_POINTS = 12  # of a scale; more fractions, percentages or dates than this are measurements


class Reading(Enum):
    NUMBER = auto()  # 12, 1,5
    QUANTITY = auto()  # 40%, $4,000, 2024-01-05, 1:30, 12 kg
    ANSWER = auto()  # a band or a labelled point of a scale: 3+, <5, 18-24, 5 = agree
    WORD = auto()


_DIGITS = r"(?:\d+(?:[.,'’ ]\d+)*\.?|[.,]\d+)"
_NUMBER = rf"[-+−–]?{_DIGITS}(?:[ed][-+]?\d+)?"
_CURRENCY = r"(?:[a-z]{0,2}[$€£¥₹₩₽₪₺¢]|usd|eur|gbp|chf|jpy|cny|cad|aud|inr|[sdn][eko]k|kr\.?|rs\.?|zł)"
_TIME_UNIT = r"(?:[ymwdhs]|ms|(?:yr|year|mo|month|wk|week|day|hr|hour|min|minute|sec|second)s?)\.?"
_SCORE = r"pts?|points?|percent|点"
_UNIT = rf"(?:[%‰]|{_CURRENCY}|{_TIME_UNIT}|°[cf]?|[kmcµμ]?[gml]|k|bn|lbs?|oz|ft|in|{_SCORE}|[分秒歳岁円元원세])"
_AMOUNT = rf"[-+−]?(?:{_CURRENCY} ?)?{_NUMBER}(?:/{_TIME_UNIT}|(?: ?{_UNIT}[23]?(?:/\w+)?){{0,2}})"
_MONTH = (
    r"(?:jan(?:uary?)?|feb(?:ruary?)?|mar(?:ch)?|märz?|apr(?:il)?|ma[yi]|jun[ei]?|jul[yi]?|aug(?:ust)?|"
    r"sep(?:t|tember)?|o[ck]t(?:ober)?|nov(?:ember)?|de[cz](?:ember)?)\.?"
)
_DAY = r"\d{1,2}(?:st|nd|rd|th|\.)?"
_CLOCK = r"\d+(?::\d\d){1,3}(?:[.,]\d+)?(?: ?[ap]\.?m\.?)?"
_DATES = [
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"\d\d?[-/.] ?\d\d?[-/.] ?(?:\d\d){1,2}",
    r"\d\d?\.? (?:de )?[^\W\d]{3,}\.? (?:de )?(?:19|20)\d\d",  # a month in any language
    rf"{_DAY}[-/ ]?{_MONTH}(?:,?[-/ ]?\d{{2,4}})?",
    rf"{_MONTH}[-/ ](?:{_DAY},? )?\d{{1,4}}",
    r"(?:19|20)\d\d(?:[-/m](?:0?[1-9]|1[0-2])|-?[qw]\d\d?)",
    r"\d{4}年\d\d?月(?:\d\d?日)?",
]
_QUANTITIES = [
    rf"(?:[(\[~≈'\"=]|approx\.?|about|ca\.?)? ?{_AMOUNT}(?:[-)\]\";]|,-|\*+)?",
    r"r[pm]?\.? ?\d+(?:[., ]\d{2,3})+",  # rand, rupiah and ringgit; R1 is a region
    rf"(?:[a-z]+day,? |[a-z]{{3}},? )?(?:{'|'.join(_DATES)})(?:[t,: ]+(?:{_CLOCK}|\d\d?h).*)?",
    rf"-?(?:\d+ days?,? \+?)?{_CLOCK}(?: ?{_TIME_UNIT})?",
    rf"(?:pt?)?(?:{_DIGITS} ?{_TIME_UNIT}[t, ]*){{1,4}}(?:\d\d)?",  # 1h30, 2 years 3 months, PT5M
    r"(?:\d+ )?\d+[/⁄]\d+",
    r"\d+['’] ?\d+(?:\"|”|''|′′)?|\d+;\d\d?",  # feet and inches; an age in years and months
    rf"{_NUMBER} ?(?:±.+|[x×] ?10\^?[-−]?\d+)|[-+]?\d*\.\d+[-+]\d{{3}}",  # Fortran drops the D of a long exponent
]
_LABELLED = r"-?\d+ ?[-–=:.(] ?[^\W\d].+|[^\W\d].+\(-?\d+\)"  # 5 = agree; also 99 = refused
_ANSWERS = [
    rf"(?:[<>]=?|[≤≥]|under|over|below|above|up to|at least|at most|(?:less|more|fewer) than) ?{_AMOUNT}(?: \w+)?",
    rf"{_AMOUNT} ?(?:\+|plus|(?:or|and|&) \w+)(?: ?\w+)?",
    rf"{_AMOUNT} ?(?:[-–—]|to) ?{_AMOUNT}(?: \w+)?",
    _LABELLED,
]
_FIRST_GRADES = r"k|kg|pk|pre-?k"  # before grade 1
_CAPITAL = r"\d[DG]"  # a class, 3D or 5G: days and grams have small letters
_QUANTITY = "|".join(_QUANTITIES)  # compiled when first needed, which a model of numbers never pays for
_ANSWER = "|".join(_ANSWERS)
_NUMBER_AND_UNIT = rf"{_NUMBER}( \D+?|[^\d\s]{{3,}}?)s?"
_DECIMAL = r"(?<![\w.])\d+[.,]\d+(?![\d.])"  # not the codes F32.1 and 1.2.3
_INTERVAL = r"\[[^,]+,[^,]+[)\]]|\([^,]+,[^,]+\]"  # as cut() writes bands
_LOWER_LIMIT = r"<|≤|under|below|less"
_BEYOND = r">(?!=)|over|above|more"
_YEARS = r"(\d{4})[-/](?:\d\d)?(\d\d)"


def readings(values: Iterable[object]) -> dict[Reading, Bools]:
    """Which of a column's distinct values have each reading."""
    written = [str(value) for value in values]
    texts = [" ".join(folded(text).split()) for text in written]
    found = [
        Reading.WORD if re.fullmatch(_CAPITAL, own) else _reading(text)
        for own, text in zip(written, texts, strict=True)
    ]
    # Many different decimals are measurements, whatever stands around them: 2.5 (0.3), age 7.5.
    decimals = [i for i, text in enumerate(texts) if found[i] is Reading.WORD and re.search(_DECIMAL, text)]
    for i in decimals if len(decimals) > MOST_POINTS else ():
        found[i] = Reading.QUANTITY
    if Reading.ANSWER in found and "none" in texts and "0" not in texts:  # None, 1, 2, 3+
        found[texts.index("none")] = Reading.ANSWER
    # Any word is a unit if it follows most of the numbers: 3 books, 12 books. Labels differ: 1 low, 2 high.
    units = [match[1] if (match := re.fullmatch(_NUMBER_AND_UNIT, text)) else None for text in texts]
    times = Counter(units)
    for i, unit in enumerate(units):
        if unit and found[i] is Reading.WORD and 2 * times[unit] > max(len(texts), 2):
            found[i] = Reading.QUANTITY
    return {reading: np.array([own is reading for own in found], bool) for reading in Reading}


def are_bands(values: list[object], read_as: dict[Reading, Bools]) -> bool:
    """Whether numbers beside bands are the points of a short scale: 0, 1, 2, 3+ or 0%, 1-49%, 50-100%.

    Numbers beside nothing but a lower limit, such as <5, are measurements of which some were too small to detect. And
    3-4 beside 3 is no band, but one person's answer between two numbers.
    """
    texts = np.array([str(value).strip().lower() for value in values], object)
    points = texts[read_as[Reading.NUMBER]]
    if len(texts) > MOST_POINTS or read_as[Reading.WORD].any() or not all(map(str.isdecimal, points)):
        return False
    bands = [text for text in texts[read_as[Reading.ANSWER]] if not re.match(_LOWER_LIMIT, text)]
    ends = {end for band in bands if not re.match(_BEYOND, band) for end in re.findall(r"\d+", band)}
    if not ends.isdisjoint(points) or any(re.fullmatch(_LABELLED, band) for band in bands):
        return False
    return bool(bands) and read_as[Reading.QUANTITY].sum() <= len(bands)


def _reading(text: str) -> Reading:
    if not any(map(str.isdigit, text)):
        return Reading.ANSWER if re.fullmatch(_FIRST_GRADES, text) else Reading.WORD
    if (years := re.fullmatch(_YEARS, text)) and (int(years[1]) + 1) % 100 == int(years[2]):
        return Reading.WORD  # a school year, such as 2010/11
    if re.fullmatch(_INTERVAL, text):
        return Reading.ANSWER
    if re.fullmatch(_NUMBER, text):
        return Reading.NUMBER
    if re.fullmatch(_QUANTITY, text):
        return Reading.QUANTITY
    return Reading.ANSWER if re.fullmatch(_ANSWER, text) else Reading.WORD

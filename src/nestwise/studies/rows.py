"""Estimates from any estimator, read into one form."""

import math
from collections.abc import Mapping
from typing import Any

import pandas as pd

from nestwise.errors import InputError
from nestwise.studies.records import ROW, Rows, key
from nestwise.vocabulary import KEY

Z_95 = 1.959963984540054


def read_rows(parameters: Any) -> Rows:
    """A mapping or a tidy frame as `ROW` by `KEY`."""
    if parameters is None:
        return {}
    if isinstance(parameters, pd.DataFrame):
        return _from_frame(parameters)
    if isinstance(parameters, Mapping | pd.Series):
        return {key(name): _from_value(name, value) for name, value in parameters.items()}
    raise InputError(
        f"The method returned a {type(parameters).__name__}. Return a fit, a frame like tidy(), "
        'a dict such as {"x": (estimate, se)}, or nw.Study.Estimates.'
    )


def rows_of_fit(fit: Any) -> Rows:
    """``tidy()`` as rows. Its frame is skipped, which would take a twentieth of a small model's time."""
    if not hasattr(type(fit), "tidy_numbers"):
        return read_rows(fit.tidy())
    numbers = fit.tidy_numbers()
    keys = [
        (*label.key[:2], _class(label.latent_class), _class(label.cluster_class), label.term)
        for label in fit.quantities.labels
    ]
    return dict(zip(keys, zip(*(numbers[name].tolist() for name in ROW), strict=True), strict=True))


def wald(estimate: float, se: float) -> tuple[float, ...]:
    """A row with the normal 95% interval and the two-sided test of zero."""
    p_value = math.erfc(abs(estimate / se) / math.sqrt(2)) if se > 0 else math.nan
    return (estimate, se, estimate - Z_95 * se, estimate + Z_95 * se, p_value)


def _from_value(name: object, value: Any) -> tuple[float, ...]:
    numbers = [_number(part) for part in (value if pd.api.types.is_list_like(value) else [value])]
    if len(numbers) not in (1, 2, 4, 5):
        raise InputError(f"{name!r} has {len(numbers)} numbers. Give the first 1, 2, 4 or 5 of {ROW}.")
    return wald(*numbers) if len(numbers) == 2 else (*numbers, *[math.nan] * (len(ROW) - len(numbers)))


def _from_frame(frame: pd.DataFrame) -> Rows:
    names = frame.columns.tolist()
    if "estimate" not in names or not {"term", "block"} & set(names):
        raise InputError(f"The method's frame has the columns {names}. It needs term and estimate.")
    columns = dict(zip(names, frame.to_numpy(object).T.tolist(), strict=True))
    blank = [None] * len(frame)
    blocks, groups, classes, cluster_classes, terms = (columns.get(name, blank) for name in KEY)
    keys = zip(
        [_text(block) or "fixed" for block in blocks],
        map(_text, groups),
        map(_class, classes),
        map(_class, cluster_classes),
        map(_text, terms),
        strict=True,
    )
    values = list(zip(*(map(_number, columns.get(name, blank)) for name in ROW), strict=True))
    if "lower" not in columns:
        given = 4 if "p_value" in columns else len(ROW)
        values = [wald(*row[:2])[:given] + row[given:] for row in values]
    rows = dict(zip(keys, values, strict=True))
    if len(rows) < len(frame):
        raise InputError(f"The method's frame has two rows for one parameter. Tell them apart by {KEY}.")
    return rows


def _missing(value: Any) -> bool:
    return value is None or value is pd.NA or value != value


def _number(value: Any) -> float:
    return math.nan if value is None or value is pd.NA else float(value)


def _text(value: Any) -> str | None:
    return None if _missing(value) else str(value)


def _class(value: Any) -> Any:
    """A class number. A parameter that belongs to two classes names them as text."""
    if isinstance(value, str) and not value.isdigit():
        return value
    return None if _missing(value) else int(value)

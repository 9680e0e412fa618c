"""Valid formulas fit the model they state, others get an InputError, and none runs code. The data are simulated."""

from itertools import product

import formula_data
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from linear_data import pupils

import nestwise as nw

DATA = pupils(6)
QUICK = settings(max_examples=150, deadline=None, derandomize=True, database=None)
COLUMNS = st.sampled_from(["x", "z", "w", "track", "kind", "school", "room"])
FUNCTIONS = st.sampled_from(["C", "I", "bs", "center", "exp", "log", "poly", "scale"])
CONSTANTS = st.sampled_from(["0", "1", "2", "-1", "2.5", "1e300", "1j", "'arts'", "TRUE", "[0, 1]", "[]", "[x]", "..."])
KEYWORDS = st.sampled_from(["", "df=", "degree=", "knots=", "raw=", "reference=", "ddof=", "center=", "_state="])
TOKENS = st.sampled_from([*"~+-*:/^|()`'\",.[]= \n012\\%", "||", "y", "x", "track", "school", "I(", "C(", "(1|school)"])


def joined(template, *parts):
    return st.builds(template.format, *parts)


def calls(inner):
    return joined("{}({})", FUNCTIONS, inner) | joined("{}({}, {}{})", FUNCTIONS, inner, KEYWORDS, CONSTANTS | COLUMNS)


def arithmetic(inner):
    return joined("{} {} {}", inner, st.sampled_from([*"+-*/^<", "=="]), inner | CONSTANTS)


FACTORS = COLUMNS | calls(st.recursive(COLUMNS, lambda inner: calls(inner) | arithmetic(inner), max_leaves=3))
TERMS = st.recursive(
    FACTORS | st.sampled_from(["0", "1"]),
    lambda inner: joined("({} {} {})", inner, st.sampled_from("+-*:/"), inner),
    max_leaves=3,
)
RANDOM = joined(" + ({} {} {})", TERMS, st.sampled_from(["|", "||"]), st.sampled_from(["school", "school/room"]))


@st.composite
def valid_terms(draw, names, operators):
    """Text that uses each name once, and the terms that it stands for."""
    if len(names) == 1:
        return names[0], {frozenset(names)}
    cut = draw(st.integers(1, len(names) - 1))
    (left, a), (right, b) = (draw(valid_terms(part, operators)) for part in (names[:cut], names[cut:]))
    crossed = {one | other for one, other in product(a, b)}
    nested = {frozenset(names[:cut]) | term for term in b}
    meanings = {"+": a | b, "*": a | b | crossed, ":": crossed, "/": a | nested}
    operator = draw(st.sampled_from(operators + "/" * (cut == 1)))
    return f"({left} {operator} {right})", meanings[operator]


def over(names, operators):
    chosen = st.lists(st.sampled_from(names), min_size=1, max_size=4, unique=True)
    return chosen.flatmap(lambda own: valid_terms(own, operators))


def every_product(term, data):
    """A column for every cell of a term, with no regard to rank."""
    numeric = [name for name in term if data[name].dtype == float]
    cells = data[list(term - set(numeric))].astype(str).assign(all="").sum(axis=1)
    return pd.get_dummies(cells).to_numpy() * data[numeric].prod(axis=1).to_numpy()[:, None]


@QUICK
@given(over(["a", "b", "e", "o", "flag", "x", "z"], "+*") | over(["a", "b", "e", "o", "flag"], "+*:/"), st.booleans())
def test_valid_formulas_fit_the_span_of_their_terms(drawn, intercept):
    text, terms = drawn
    data = formula_data.DATA
    x = np.hstack([every_product(term, data) for term in terms] + [np.ones((len(data), 1))] * intercept)
    slopes, _, rank, _ = np.linalg.lstsq(x, data["y"], rcond=1e-9)
    fit = nw.lmm(f"y ~ {int(intercept)} + {text}", data)
    assert fit.n_params == rank + 1
    np.testing.assert_allclose(fit.predict(data), x @ slopes, atol=1e-6)


def is_fitted(formula):
    """Anything but a sound fit or an InputError fails."""
    try:
        fit = nw.lmm(formula, DATA)
    except nw.InputError:
        return False
    assert np.isfinite(fit.loglik)
    assert formula.strip() in dict(fit.summary().facts)["Formula"]
    np.testing.assert_allclose(fit.predict(DATA), fit.predict(), rtol=1e-6, atol=1e-6)
    return True


def test_well_formed_formulas_never_crash_and_are_not_all_refused():
    fitted = []

    @QUICK
    @given(joined("{} ~ {}{}", st.just("y") | FACTORS, TERMS, st.just("") | RANDOM))
    def attempt(formula):
        fitted.append(is_fitted(formula))

    attempt()
    assert np.mean(fitted) > 0.05  # most draws have an invalid argument


@QUICK
@given(st.lists(TOKENS, max_size=9).map("".join) | st.text(max_size=12), st.sampled_from(["", "y ~ ", "y ~ x + "]))
def test_garbled_formulas_are_refused_unless_they_happen_to_be_valid(text, start):
    formula = start + text
    if is_fitted(formula):
        assert formula.count("~") == 1
        assert formula.count("(") == formula.count(")")
        assert not set(formula) & set("\\%[]")


@pytest.mark.parametrize(
    "right", ["(" * 5000 + "x" + ")" * 5000, "I(" + "-" * 5000 + "x)", "x*z*w*a*" * 50 + "b"], ids=len
)
def test_enormous_formulas_are_refused(right):
    with pytest.raises(nw.InputError):
        nw.lmm(f"y ~ {right}", DATA)


@pytest.mark.parametrize(
    "code",
    [
        "open({path!r}, 'w')",
        "I(x + open({path!r}, 'w'))",
        "I(x.to_csv({path!r}))",
        "I((x).to_csv({path!r}))",
        "I((lambda: open({path!r}, 'w'))())",
        "I([open({path!r}, 'w') for x in x])",
        "C(x, __import__('pathlib').Path({path!r}).touch())",
        "{{open({path!r}, 'w')}}",
        "`open({path!r}, 'w')`",
    ],
)
@pytest.mark.parametrize("place", ["y ~ {}", "{} ~ x", "y ~ ({} | school)", "y ~ (1 | {})"])
def test_no_code_is_run(code, place, tmp_path):
    with pytest.raises(nw.InputError):
        nw.lmm(place.format(code.format(path=str(tmp_path / "made"))), DATA)
    assert not list(tmp_path.iterdir())

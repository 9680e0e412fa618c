"""Where value added is taken, and what it is relative to. The data are simulated."""

import numpy as np
import pandas as pd
import pytest
from linear_data import block, pupils, symmetric
from numpy.testing import assert_allclose

import nestwise as nw
from nestwise.studies.published import value_added as published

DATA = pupils(30).assign(
    side=lambda d: np.where(d["w"] > 1, "b", "a"), unique_room=lambda d: d["school"] * 3 + d["room"]
)
SHOWN = ["estimate", "se"]


def curves(mixture=2):
    return published.generate(np.random.default_rng(1), clusters=24, size=20, mixture=mixture, effects=1)[0]


@pytest.mark.parametrize("term", ["Intercept", "x"])
@pytest.mark.parametrize(
    ("function", "formula", "options"),
    [
        ("lmm", "y ~ x + (x | school)", {}),
        ("lmm", "y ~ x + I(x^2) + (x + I(x^2) | school)", {"method": "ml"}),
        ("lmm", "y ~ x * side + (x * side | school)", {}),
        ("glmm", "absences ~ x + (x | school)", {"family": "poisson"}),
    ],
)
def test_it_does_not_depend_on_where_zero_lies(function, formula, options, term):
    fits = (getattr(nw, function)(formula, DATA.assign(x=DATA["x"] + shift), **options) for shift in (0, 20))
    near, far = (nw.value_added(fit, term) for fit in fits)
    assert near["estimate"].std() > 1e-3
    assert_allclose(far[SHOWN], near[SHOWN], atol=2e-3)


@pytest.mark.parametrize("term", ["Intercept", "time"])
def test_nor_in_a_growth_mixture(term):
    data = curves()
    fits = [
        nw.growth(published.FORMULA, data.assign(time=data["time"] + s), person="student", classes=2) for s in (0, 2015)
    ]
    assert fits[0].loglik == pytest.approx(fits[1].loglik, abs=0.01)
    assert_allclose(*(nw.value_added(fit, term)["estimate"] for fit in fits), atol=5e-3)
    assert "from time = 2015" in " ".join(str(fits[1]).split())


def test_at_gives_the_line_of_each_cluster():
    fit = nw.lmm("y ~ x + side + (x + side | school)", DATA)
    own = fit.random_effects()
    share = (DATA["side"] == "b").mean()
    assert_allclose(
        nw.value_added(fit)["estimate"], own["Intercept"] + DATA["x"].mean() * own["x"] + share * own["side[T.b]"]
    )
    table = nw.value_added(fit, at={"x": 2, "side": "b"})
    assert_allclose(table["estimate"], own["Intercept"] + 2 * own["x"] + own["side[T.b]"])
    assert "at x = 2, side = b" in table.remark
    assert_allclose(nw.value_added(fit, at={"x": 0, "side": "a"})["se"], own["Intercept_se"])


def test_the_means_are_weighted():
    fit = nw.lmm("y ~ x + (x | school)", DATA, survey=nw.Survey(cluster_weight="school_w"))
    mean = np.average(DATA["x"], weights=DATA["school_w"])
    assert_allclose(nw.value_added(fit)[SHOWN], nw.value_added(fit, at={"x": mean})[SHOWN])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"at": {"z": 1}}, "no predictor with a random slope"),
        ({"at": {"x": "high"}}, "a number for 'x'"),
        ({"at": {"side": "c"}}, "categories that the model was not fitted to"),
        ({"total": True}, "none above school"),
    ],
)
def test_what_cannot_apply_is_refused(options, cause):
    with pytest.raises(nw.InputError, match=cause):
        nw.value_added(nw.lmm("y ~ x + z + (x + side | school)", DATA), **options)


def test_total_is_the_posterior_of_the_sum():
    data = DATA.assign(y=DATA["y"] + np.random.default_rng(0).normal(size=90)[DATA["unique_room"]])
    fit = nw.lmm("y ~ x + (x | school) + (1 | unique_room)", data, method="ml")
    room, *school = block(fit, "variance")
    in_room, in_school = (pd.get_dummies(data[name]).to_numpy(float) for name in ("unique_room", "school"))
    z = np.hstack([in_room, in_school, in_school * data[["x"]].to_numpy()])
    n = in_room.shape[1]
    prior = np.zeros((z.shape[1],) * 2)
    prior[:n, :n] = room * np.eye(n)
    prior[n:, n:] = np.kron(symmetric(school), np.eye(30))
    gain = prior @ z.T @ np.linalg.inv(z @ prior @ z.T + block(fit, "residual") * np.eye(len(data)))
    parent = (in_room.T @ in_school > 0) * 1.0
    sums = np.hstack([np.eye(n), parent, 1.5 * parent])
    mean = sums @ gain @ (data["y"] - block(fit, "fixed")[0] - block(fit, "fixed")[1] * data["x"])
    variance = np.diag(sums @ (prior - gain @ z @ prior) @ sums.T)

    table = nw.value_added(fit, group="unique_room", total=True, at={"x": 1.5})
    assert_allclose(table["estimate"], mean, atol=1e-6)
    assert (table["se"] / np.sqrt(variance)).between(1, 1.25).all()
    assert (table["school"] == table.index // 3).all()
    assert "in the same school" in nw.value_added(fit, group="unique_room").remark


def test_class_shares_may_differ_by_cluster_unless_the_user_says_otherwise():
    data = curves()
    call = {"person": "student", "classes": 2}
    default, factor, equal = (
        nw.growth(published.FORMULA, data, **call, **options)
        for options in ({}, {"random_membership": "factor"}, {"random_membership": None})
    )
    assert default.loglik == factor.loglik > equal.loglik + 3
    assert default.n_params == equal.n_params + 1
    assert not any("takes them as equal" in note for note in default.notes)
    for others in ({"cluster_classes": 2}, {"classes": 1}):
        assert "membership" not in set(nw.growth(published.FORMULA, data, **call | others).tidy()["term"])

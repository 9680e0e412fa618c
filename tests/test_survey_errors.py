"""Strata, sampling units, subpopulations and replicate weights. The data are simulated, apart from cake."""

import numpy as np
import pandas as pd
import pytest
from linear_data import CLUSTERED, SINGLE, WEIGHTS, Case, assert_same_fit, block, public, pupils
from numpy.testing import assert_allclose
from scipy.linalg import hadamard

import nestwise as nw

DATA = pupils(120)
SMALL = pupils(14)
ZONES = {"jackknife_zone": "zone", "jackknife_half": "half"}
MODELS = CLUSTERED | SINGLE
INTERCEPT = Case("lmm", "y ~ x + (1 | school)", {})


def weights_of(name):
    return WEIGHTS if name in CLUSTERED else {"total_weight": "total_w"}


def with_replicates(frame, factors):
    """The frame with overall replicate weights, from factors (replicates, rows), and those columns' names."""
    columns = {f"r{number}": frame["total_w"] * factor for number, factor in enumerate(factors)}
    return pd.concat([frame, pd.DataFrame(columns)], axis=1), list(columns)


def balanced(frame, fay, order):
    return 1 + (1 - fay) * hadamard(order)[:, frame["zone"] + 1] * (2 * frame["half"].to_numpy() - 1)


def paired(frame, halves):
    zones = np.unique(frame["zone"])
    return [np.where(frame["zone"] == zone, 2 * (frame["half"] == half), 1) for zone in zones for half in halves]


@pytest.mark.parametrize(
    ("design", "se"),
    [
        ({"strata": "recipe", "psu": "replicate"}, [3.269785, 0.01616806]),
        ({"strata": "recipe", "psu": "replicate", "subpopulation": "chosen"}, [5.840322, 0.02887953]),
        ({"strata": "recipe"}, [4.138522, 0.02088349]),
        ({"strata": "recipe", "subpopulation": "chosen"}, [5.527509, 0.02703432]),
        ({"strata": "last", "psu": "replicate"}, [3.370061, 0.01644336]),
        ({"replicate_weights": [f"r{n}" for n in range(15)], "replicate_method": "jk1"}, [3.477726, 0.01709550]),
    ],
    ids=["clusters", "domain", "rows", "domain of rows", "lonely", "jackknife"],
)
def test_regression_errors_equal_those_of_the_survey_package(design, se):
    """R's svyglm on lme4's cake (Cook, 1938), with a made-up design and survey.lonely.psu = "adjust"."""
    cake = public("lme4", "cake")
    cake = cake.assign(
        total_w=cake["temp"] * cake["replicate"],
        chosen=(cake["angle"] > 27) & (cake["replicate"] < 12),
        last=cake["replicate"] == 15,
    )
    cake = with_replicates(cake, [(cake["replicate"] != n) * 15 / 14 for n in range(1, 16)])[0]
    kind = None if "replicate_weights" in design else "robust"
    fit = nw.lmm("angle ~ temp", cake, se=kind, survey=nw.Survey(total_weight="total_w", **design))
    assert_allclose(block(fit, "fixed", "se"), se, rtol=1e-5)
    assert any("1 stratum has one sampling unit" in note for note in fit.notes) == (design.get("strata") == "last")


@pytest.mark.parametrize("name", MODELS)
def test_replicates_agree_with_the_stratified_sandwich(name):
    case, weights = MODELS[name], weights_of(name)
    data, columns = with_replicates(DATA, balanced(DATA, 0.5, 64))
    sandwich = case.with_errors("robust")(data, **weights, strata="zone", psu="school")
    assert (sandwich.tidy()["df"] == 60).all()
    for design in ({"replicate_weights": columns, "replicate_method": "fay"}, ZONES):
        fit = case(data, **weights, **design)
        assert_same_fit(fit, sandwich, ["estimate"])
        assert_allclose(fit.tidy()["se"], sandwich.tidy()["se"], rtol=0.07)
        assert not any("could not be fitted" in note for note in fit.notes)


@pytest.mark.parametrize(
    ("design", "factors", "constant", "df"),
    [
        ({"replicate_method": "fay"}, balanced(SMALL, 0.5, 8), 1 / (8 * 0.5**2), 7),
        ({"replicate_method": "fay", "fay": 0.3}, balanced(SMALL, 0.3, 8), 1 / (8 * 0.7**2), 7),
        ({"replicate_method": "brr"}, balanced(SMALL, 0, 8), 1 / 8, 7),
        ({"replicate_method": "jk2"}, paired(SMALL, [1]), 1, 7),
        ({"replicate_method": "jk2-full"}, paired(SMALL, [1, 0]), 1 / 2, 7),
        ({"replicate_method": "jk1"}, [(SMALL["school"] != n) * 14 / 13 for n in range(14)], 13 / 14, 13),
    ],
    ids=["fay", "fay 0.3", "brr", "jk2", "jk2-full", "jk1"],
)
def test_replicate_errors_equal_cold_refits_with_the_factor_on_the_cluster(design, factors, constant, df):
    data, columns = with_replicates(SMALL, factors)
    fit = INTERCEPT(data, **WEIGHTS, replicate_weights=columns, **design).tidy()
    refits = [INTERCEPT(SMALL.assign(school_w=SMALL["school_w"] * factor), **WEIGHTS).tidy() for factor in factors]
    squares = sum((refit["estimate"] - fit["estimate"]) ** 2 for refit in refits)
    assert_allclose(fit["se"], np.sqrt(constant * squares), rtol=2e-3)
    assert (fit["df"] == df).all()


@pytest.mark.parametrize("name", ["glmm", "growth", "lca"])
def test_warm_refits_equal_cold_ones_in_every_model(name):
    case, data = MODELS[name], MODELS[name].lengthened(SMALL)
    fit = case.fit(data, **WEIGHTS, **ZONES, replicate_method="jk2").tidy()
    refits = [case.fit(data.assign(school_w=data["school_w"] * each), **WEIGHTS).tidy() for each in paired(data, [1])]
    assert_allclose(fit["se"], np.sqrt(sum((each["estimate"] - fit["estimate"]) ** 2 for each in refits)), rtol=0.02)


@pytest.mark.parametrize(("method", "halves"), [("jk2", [1]), ("jk2-full", [1, 0])])
def test_zones_equal_their_replicate_weights(method, halves):
    data, columns = with_replicates(SMALL, paired(SMALL, halves))
    weights = {"total_weight": "total_w", "cluster_weight": "school_w", "replicate_method": method}
    assert_same_fit(INTERCEPT(data, **weights, **ZONES), INTERCEPT(data, **weights, replicate_weights=columns))


def test_zones_may_halve_a_school():
    data = DATA.assign(half=DATA["half"].mask(DATA["zone"] == 0, DATA["pupil"] % 2))
    fits = [INTERCEPT(frame, **WEIGHTS, **ZONES) for frame in (data, DATA)]
    assert_allclose(fits[0].tidy()["se"], fits[1].tidy()["se"], rtol=0.1)


@pytest.mark.parametrize(("function", "outcome"), [("lmm", "y"), ("glmm", "passed")])
def test_replicates_that_lose_a_category_are_counted_as_failed(function, outcome):
    case = Case(function, f"{outcome} ~ x + I(school == 0) + (1 | school)", {})
    fit = case(SMALL, **WEIGHTS, **ZONES)
    assert any("1 replicate could not be fitted" in note for note in fit.notes)
    assert np.isfinite(block(fit, "fixed", "se")[:2]).all()


def test_replicates_without_any_of_the_subpopulation_are_counted_as_failed():
    data = SMALL.assign(chosen=(SMALL["half"] == 0) & (SMALL["zone"] > 0))
    data, columns = with_replicates(data, balanced(SMALL, 0, 8))
    fit = INTERCEPT(data, **WEIGHTS, subpopulation="chosen", replicate_weights=columns, replicate_method="brr")
    assert any("1 replicate could not be fitted" in note for note in fit.notes)


@pytest.mark.parametrize("weights", [{"cluster_weight": "school_w"}, {"within_weight": "w"}], ids=str)
def test_replicates_of_another_weight_than_the_fits_are_refused(weights):
    data, columns = with_replicates(SMALL, balanced(SMALL, 0.5, 8))
    with pytest.raises(nw.InputError, match="replicate"):
        INTERCEPT(data, **weights, replicate_weights=columns, replicate_method="fay")


def test_replicates_that_equal_the_full_weight_are_explained():
    data, columns = with_replicates(SMALL, [1, 1])
    fit = INTERCEPT(data, **WEIGHTS, replicate_weights=columns, replicate_method="fay")
    assert any("replicate" in note for note in fit.notes)


@pytest.mark.parametrize("value", [np.nan, -1])
def test_a_faulty_replicate_weight_is_named(value):
    data, columns = with_replicates(SMALL, balanced(SMALL, 0.5, 8))
    data.loc[5, "r3"] = value
    with pytest.raises(nw.InputError, match="'r3' is missing or negative"):
        INTERCEPT(data, **WEIGHTS, replicate_weights=columns, replicate_method="fay")


@pytest.mark.parametrize("name", CLUSTERED)
def test_copies_of_a_cluster_in_one_sampling_unit_add_no_precision(name):
    case, data = MODELS[name], MODELS[name].lengthened(SMALL).assign(town=lambda frame: frame["school"])
    doubled = pd.concat([data, data.assign(school=data["school"] + 100, pupil=data["pupil"] + 1000)])
    fits = case.fit(doubled, **WEIGHTS, psu="town"), case.fit(data, **WEIGHTS)
    assert_same_fit(*fits, ["estimate", "se", "df"], tolerance=1e-3, loglik=False)


@pytest.mark.parametrize("name", MODELS)
def test_a_subpopulation_keeps_the_clusters_it_misses(name):
    case, weights = MODELS[name], weights_of(name)
    data = case.lengthened(DATA.assign(chosen=(DATA["school"] % 4 > 0) & (DATA["x"] > -1)))
    design = weights | {"strata": "zone", "psu": "school"}
    fit = case.with_errors("robust").fit(data, **design, subpopulation="chosen")
    assert_same_fit(fit, case.fit(data.query("chosen"), **design), ["estimate"])
    replicated = case.fit(data, **weights, **ZONES, subpopulation="chosen")
    assert {*fit.tidy()["df"], *replicated.tidy()["df"]} == {90 - 60}
    assert_allclose(fit.tidy()["se"], replicated.tidy()["se"], rtol=0.1)


def test_sampling_units_without_a_usable_row_stay_in_the_design():
    data = SMALL.assign(chosen=SMALL["school"] > 0)
    missing = INTERCEPT(data.assign(y=data["y"].where(data["chosen"]), chosen=True), subpopulation="chosen")
    assert_same_fit(missing, INTERCEPT(data, subpopulation="chosen"))


def test_strata_that_all_hold_one_unit_give_about_the_unstratified_errors():
    fit = INTERCEPT(DATA, **WEIGHTS, strata="school")
    assert_allclose(fit.tidy()["se"], INTERCEPT.with_errors("robust")(DATA, **WEIGHTS).tidy()["se"], rtol=0.01)
    assert any("120 strata have one sampling unit" in note for note in fit.notes)


def test_one_sampling_unit_is_refused():
    with pytest.raises(nw.InputError, match="at least two"):
        INTERCEPT(SMALL.assign(town=1), psu="town")

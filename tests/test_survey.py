"""Survey weights in every model: their scaling and their meaning. The data are simulated."""

import numpy as np
import pandas as pd
import pytest
from linear_data import CLUSTERED, ITEMS, MIXTURE, SINGLE, WEIGHTS, Case, assert_maximum, assert_same_fit, pupils, waves
from numpy.testing import assert_allclose
from scipy import special, stats

import nestwise as nw

DATA = pupils(24)
INTERCEPT = Case("lmm", "y ~ x + (1 | school)", {})
GROWTH = "score ~ time + (1 | pupil)"
RICHER = {
    "three levels": Case("lmm", "y ~ x + (1 | school/room)", {"method": "ml"}),
    "logistic": Case("glmm", "correct ~ x + (x | school)", {"trials": "trials"}),
    "cluster classes": Case("lca", ITEMS, {"cluster": "school", "cluster_classes": 2, "classes": 2}),
    "two steps": Case("lca", ITEMS, {"cluster": "school", "membership": "~ x", "estimator": "two-step", **MIXTURE}),
    "profiles": Case("lca", [*ITEMS, "y"], {"cluster": "school", "continuous": ["y"], **MIXTURE}),
}
VARIED = pupils(24).assign(**{item: lambda frame, item=item: frame[item] * (frame["school"] > 5) for item in ITEMS})
clustered = pytest.mark.parametrize("case", CLUSTERED.values(), ids=CLUSTERED)


def repeated(frame, weight, unit):
    """Every row as often as its weight says. The copies are new pupils, and new ``unit``s."""
    copies = frame.loc[frame.index.repeat(frame[weight])]
    number = copies.groupby(level=0).cumcount().to_numpy()
    return copies.assign(**{name: copies[name] * 4 + number for name in {"pupil", unit}}).reset_index(drop=True)


@pytest.mark.parametrize("case", (CLUSTERED | RICHER).values(), ids=CLUSTERED | RICHER)
def test_integer_raw_weights_equal_repeated_persons_and_clusters(case):
    data = case.lengthened(VARIED)
    fit = case.fit(data, **WEIGHTS, scale="raw")
    copies = case.fit(repeated(repeated(data, "w", "pupil"), "school_w", "school"))
    assert_same_fit(fit, copies, ["estimate"], tolerance=2e-3)
    assert not {"aic", "bic"} & set(fit.criteria)
    for name in {"entropy", "cluster_entropy"} & set(copies.criteria):
        assert fit.criteria[name] == pytest.approx(copies.criteria[name], abs=1e-3)


@pytest.mark.parametrize("case", SINGLE.values(), ids=SINGLE)
def test_integer_raw_weights_equal_repeated_persons_without_clusters(case):
    data = case.lengthened(DATA)
    fit = case.fit(data, total_weight="w", scale="raw")
    assert_same_fit(fit, case.fit(repeated(data, "w", "pupil")), ["estimate"], tolerance=1e-3)
    scaled = case.fit(data, total_weight="w")
    assert_same_fit(scaled, fit, loglik=False)
    assert scaled.loglik == pytest.approx(fit.loglik / DATA["w"].mean())


def test_integer_raw_weights_at_a_middle_level_equal_repeated_rooms():
    case = Case("lmm", "y ~ x + (1 | school/room)", {"method": "ml"})
    fit = case(DATA, cluster_weight={"room": "room_w"}, scale="raw")
    assert_same_fit(fit, case(repeated(DATA, "room_w", "room"), scale="cluster"))


def scaled_by_hand(scale):
    total, squares = (DATA["w"].pow(power).groupby(DATA["school"]).transform("mean") for power in (1, 2))
    within = DATA["w"] * {"cluster": 1 / total, "effective": total / squares, "raw": 1}[scale]
    return DATA.assign(w=within, school_w=DATA["school_w"] / (1 if scale == "raw" else (within * DATA.school_w).mean()))


@clustered
@pytest.mark.parametrize("scale", ["cluster", "effective"])
def test_scaling_equals_raw_weights_scaled_by_hand(case, scale):
    assert_same_fit(case(DATA, **WEIGHTS, scale=scale), case(scaled_by_hand(scale), **WEIGHTS, scale="raw"))


@pytest.mark.parametrize("scale", ["cluster", "effective", "raw"])
def test_pseudo_likelihood_and_stratified_sandwich_equal_those_on_a_grid(scale):
    data, nodes = scaled_by_hand(scale), np.linspace(-6, 6, 121)
    weights = pd.get_dummies(data["school"]).to_numpy(float).T * data["w"].to_numpy()

    def by_school(at):
        residuals = (data["y"] - at[0] - at[1] * data["x"]).to_numpy()[:, None] - np.sqrt(at[2]) * nodes
        joint = weights @ stats.norm.logpdf(residuals, scale=np.sqrt(at[3])) + special.log_softmax(-(nodes**2) / 2)
        return special.logsumexp(joint, axis=1) * data.groupby("school")["school_w"].first().to_numpy()

    regions = DATA.assign(region=DATA["school"] % 5)
    fit = INTERCEPT.with_errors("robust")(regions, **WEIGHTS, scale=scale, strata="region")
    assert_maximum(fit, by_school, robust=True, strata=np.arange(24) % 5)
    assert (fit.tidy()["df"] == 19).all()


@clustered
def test_equal_weights_give_the_unweighted_fit_with_jackknife_errors(case):
    assert_same_fit(case(DATA.assign(w=7, school_w=300), **WEIGHTS), case.with_errors("jackknife")(DATA))


@clustered
def test_an_overall_weight_is_divided_by_the_clusters(case):
    fit = case(DATA, total_weight="total_w", cluster_weight="school_w", scale="raw")
    assert_same_fit(fit, case(DATA, **WEIGHTS, scale="raw"))
    assert "overall, so divided by the cluster weights" in " ".join(str(fit).split())


@clustered
@pytest.mark.parametrize("name", ["w", "school_w"])
def test_the_size_of_a_levels_weights_does_not_matter(case, name):
    assert_same_fit(case(DATA.assign(**{name: DATA[name] * 1000}), **WEIGHTS), case(DATA, **WEIGHTS))


@clustered
def test_cluster_weights_in_the_hundreds_fit_alone(case):
    fit = case(DATA.assign(school_w=300 * DATA["school_w"]), cluster_weight="school_w")
    assert fit.converged
    assert_same_fit(fit, case(DATA.assign(w=1), **WEIGHTS))


@clustered
def test_zero_weights_equal_dropped_rows(case):
    data = case.lengthened(DATA.assign(w=DATA["w"] * (DATA.index % 9 > 0), school_w=DATA.school_w * (DATA.school > 0)))
    fit, dropped = case.fit(data, **WEIGHTS), case.fit(data.query("w > 0 and school_w > 0"), **WEIGHTS)
    assert_same_fit(fit, dropped, ["estimate", "se", "df"])
    assert fit.criteria == pytest.approx(dropped.criteria)


@clustered
@pytest.mark.parametrize(
    ("changes", "survey", "message"),
    [
        ({"w": DATA["w"].mask(DATA.index == 0, -1)}, WEIGHTS, "'w' is negative in"),
        ({"w": DATA["w"].mask(DATA.index == 0, np.inf)}, WEIGHTS, "'w' is infinite in"),
        ({"school_w": DATA["school_w"].mask(DATA.index == 0, 9)}, WEIGHTS, r"'school_w'.*1 of them \(0\)"),
        ({}, {"total_weight": "total_w"}, "cancel.*cluster_weight.*within_weight"),
        ({}, {"strata": "room"}, "'room' must have one value per school"),
        ({}, {"cluster_weight": {"town": "school_w"}}, "no grouping 'town'"),
        ({}, {"subpopulation": "w"}, "1 and 0"),
    ],
    ids=["negative", "infinite", "varying", "overall alone", "strata", "grouping", "domain"],
)
def test_faulty_designs_are_refused(case, changes, survey, message):
    with pytest.raises(nw.InputError, match=message):
        case(DATA.assign(**changes), **survey)


def test_a_persons_weight_must_not_change_between_waves():
    data = waves(DATA).assign(w=lambda frame: frame["w"] + frame["time"])
    with pytest.raises(nw.InputError, match="'w' must have one value per pupil"):
        nw.growth(GROWTH, data, person="pupil", survey=nw.Survey(total_weight="w"))


def test_one_class_growth_equals_the_mixed_model_with_persons_as_a_level():
    data, formula = waves(DATA), GROWTH + " + (1 | school)"
    survey = nw.Survey(cluster_weight={"pupil": "w", "school": "school_w"})
    growth = nw.growth(formula, data, person="pupil", survey=nw.Survey(**WEIGHTS)).tidy().query("block != 'share'")
    mixed = nw.lmm(formula, data, survey=survey).tidy()
    assert_allclose(growth[["estimate", "se"]], mixed[["estimate", "se"]], rtol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"within_weight": "w", "total_weight": "w"}, "not both"),
        ({"scale": "size"}, "'cluster' or 'effective' or 'raw'"),
        ({"plausible_values": {"a": ["a1", "a2"], "b": ["b1"]}}, "same number"),
        ({"jackknife_zone": "zone"}, "go together"),
        ({"total_weight": "w", "replicate_weights": ["r1", "r2"]}, "replicate_method"),
        ({"replicate_weights": ["r1", "r2"], "replicate_method": "fay"}, "full-sample weight"),
        ({"fay": 1}, "under 1"),
    ],
)
def test_contradictory_surveys_are_refused(options, message):
    with pytest.raises(nw.InputError, match=message):
        nw.Survey(**options)

"""The design reaches every df and test, and weights that would mislead are refused. The data are simulated."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import hadamard

import nestwise as nw

ZONES = 30
METHODS = ["fay", "brr", "jk1", "jk2", "jk2-full"]
NAMED = {
    "psu": {"strata": "zone", "psu": "school"},
    "zones": {"jackknife_zone": "zone", "jackknife_half": "half"},
}


def sampled(seed=0, size=12):
    """Two schools in each zone, with weights that are unrelated to the outcome."""
    rng, school = np.random.default_rng(seed), np.repeat(np.arange(2 * ZONES), size)
    data = pd.DataFrame({"school": school, "zone": school // 2, "half": school % 2, "x": rng.normal(size=len(school))})
    data["w"] = rng.lognormal(0, 0.5, 2 * ZONES)[school] * rng.uniform(1, 2, len(school))
    return data.assign(y=data["x"] + rng.normal(0, 0.8, 2 * ZONES)[school] + rng.normal(size=len(school)))


def designed(data, name, blur=0.0):
    """The data with any replicate columns, and the design. ``blur`` imitates adjusting each replicate anew."""
    if name in NAMED:
        return data, NAMED[name]
    zone, school, sign = data["zone"].to_numpy(), data["school"].to_numpy(), 2 * data["half"].to_numpy() - 1
    signs, one_zone = hadamard(32)[:, zone] * sign, np.eye(ZONES)[:, zone] * sign
    changes = {
        "fay": signs / 2,
        "brr": signs,
        "jk1": (1 - np.eye(2 * ZONES)[:, school]) * 2 * ZONES / (2 * ZONES - 1) - 1,
        "jk2": one_zone,
        "jk2-full": np.vstack([one_zone, -one_zone]),
    }[name]
    factors = (1 + changes) * np.random.default_rng(1).lognormal(0, blur, changes.shape)
    columns = pd.DataFrame((factors * data["w"].to_numpy()).T).add_prefix("r")
    return data.join(columns), {"replicate_weights": list(columns), "replicate_method": name}


@pytest.mark.parametrize("name", [*NAMED, *METHODS])
@pytest.mark.parametrize("how", ["subpopulation", "missing"])
def test_degrees_of_freedom_count_only_the_units_with_members(name, how):
    data, design = designed(sampled(), name, blur=0.02)
    chosen = data["zone"].between(1, 6)
    if how == "missing":
        fit = nw.lmm("y ~ x", data.assign(y=data["y"].where(chosen)), survey=nw.Survey(total_weight="w", **design))
    else:
        fit = nw.lmm("y ~ x", data.assign(s=chosen), survey=nw.Survey(total_weight="w", subpopulation="s", **design))
    expected = 11 if name == "jk1" else 6  # which knows no strata
    assert fit.estimates[0].df == expected
    assert fit.wald("x")["df_error"].item() <= expected


def test_units_that_lose_all_rows_as_missing_still_count_in_their_stratum():
    data = sampled().assign(kept=lambda frame: frame["school"] % 4 > 0)
    survey = {"total_weight": "w", **NAMED["psu"]}
    missing = nw.lmm("y ~ x", data.assign(y=data["y"].where(data["kept"])), survey=nw.Survey(**survey))
    domain = nw.lmm("y ~ x", data, survey=nw.Survey(**survey, subpopulation="kept"))
    assert_allclose(missing.tidy()[["se", "df"]], domain.tidy()[["se", "df"]])


@pytest.mark.parametrize("name", ["psu", "zones", "fay"])
def test_a_subpopulation_in_one_unit_is_refused(name):
    data, design = designed(sampled().assign(s=lambda frame: frame["school"] == 4), name)
    with pytest.raises(nw.InputError, match="one sampling unit"):
        nw.lmm("y ~ x", data, survey=nw.Survey(total_weight="w", subpopulation="s", **design))


@pytest.mark.parametrize("name", ["zones", *METHODS])
def test_informativeness_is_tested_on_the_units_that_the_replicates_reveal(name):
    data, design = designed(sampled(), name, blur=0.02)
    found, expected = (
        nw.should_weight(nw.lmm("y ~ x", data, survey=nw.Survey(total_weight="w", **own))).test
        for own in (design, NAMED["psu"])
    )
    assert found["statistic"] == pytest.approx(expected["statistic"], rel=1e-4)
    assert found["p_value"] == pytest.approx(expected["p_value"], abs=0.03)


@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize(("every", "factor"), [(3, 8), (10, 1.1), (10, 0.5), (25, 2), (720, 30)])
def test_replicates_of_a_weight_that_was_rescaled_in_a_few_rows_are_refused(name, every, factor):
    data, design = designed(sampled(), name)
    data["senate"] = data["w"] * np.where(data.index[::-1] % every == 0, factor, 1)
    with pytest.raises(nw.InputError, match="replicate_base"):
        nw.lmm("y ~ x", data, survey=nw.Survey(total_weight="senate", **design))
    assert nw.lmm("y ~ x", data, survey=nw.Survey(total_weight="senate", replicate_base="w", **design)).converged


@pytest.mark.parametrize("name", METHODS)
def test_adjusted_replicates_and_a_weight_rescaled_in_all_rows_are_accepted(name):
    data, design = designed(sampled(), name, blur=0.05)
    fits = [nw.lmm("y ~ x", data.assign(w=data["w"] * k), survey=nw.Survey(total_weight="w", **design)) for k in (1, 9)]
    assert_allclose(*(fit.tidy()[["se", "df"]] for fit in fits), rtol=1e-5)


CLASSES = sampled().assign(
    room=lambda f: f.index // 4, of_room=lambda f: 1 + f["room"] % 5, of_school=lambda f: 1 + f["school"] % 3
)
THREE_LEVELS = "y ~ x + (1 | school) + (1 | room)"


@pytest.mark.parametrize(
    ("weights", "owner"),
    [
        ({"within_weight": "of_school"}, "school"),
        ({"within_weight": "of_room", "scale": "effective"}, "room"),
        ({"within_weight": "of_room", "cluster_weight": "of_school"}, "room"),
        ({"total_weight": "of_room", "cluster_weight": "of_school"}, "room"),
        ({"cluster_weight": {"room": "of_school"}}, "school"),
    ],
)
def test_a_weight_that_scaling_would_cancel_is_refused(weights, owner):
    with pytest.raises(nw.InputError, match=f"does not vary within any {owner}.*cluster_weight"):
        nw.lmm(THREE_LEVELS, CLASSES, survey=nw.Survey(**weights))


def test_equal_chances_within_weighted_clusters_are_accepted():
    data = CLASSES.assign(given=1 + CLASSES["school"] % 7)
    designs = nw.Survey(cluster_weight="of_school", within_weight="given"), nw.Survey(cluster_weight="of_school")
    assert_allclose(*(nw.lmm(THREE_LEVELS, data, survey=survey, se="robust").loglik for survey in designs))


@pytest.mark.parametrize("name", ["psu", "zones", "fay"])
def test_copies_of_a_person_are_no_further_evidence_of_misfit(name):
    rng, data = np.random.default_rng(2), sampled()
    high = rng.random(len(data)) < 0.5
    items = {f"u{n}": 1 * (rng.random(len(data)) < np.where(high, 0.8, 0.2)) for n in range(4)}
    data = data.assign(**items, v=high + rng.normal(size=len(data)), events=rng.poisson(3, len(data)))

    def misfit(copies):
        frame, design = designed(pd.concat([data.assign(copy=n) for n in range(copies)], ignore_index=True), name)
        survey = nw.Survey(total_weight="w", **design)
        classes = nw.lca([*items, "v"], frame, classes=2, continuous=["v"], survey=survey)
        survey = nw.Survey(total_weight="w", cluster_weight="one", **design)
        counts = nw.glmm("events ~ x + (1 | school:copy)", frame.assign(one=1), family="poisson", survey=survey)
        return nw.bivariate_residuals(classes)["residual"], counts.overdispersion()["p_value"].item()

    once, five_times = misfit(1), misfit(5)
    assert_allclose(five_times[0], once[0], rtol=0.01, atol=1e-3)
    assert five_times[1] == pytest.approx(once[1], abs=0.02)

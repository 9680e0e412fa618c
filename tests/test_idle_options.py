"""An option without effect is refused, yet a smaller model can be fitted beside a larger. The data are simulated."""

import pandas as pd
import pytest
from linear_data import ITEMS, WEIGHTS, pupils, waves

import nestwise as nw

DATA = pupils(16)
HOLES = DATA.assign(x=DATA["x"].mask(DATA.index % 10 == 0))
KINDS = {"classes": 2, "cluster": "school", "cluster_classes": 2}


def lca(data=DATA, **options):
    return nw.lca(ITEMS, data, **options)


def growth(data=DATA, formula="score ~ time + (1 | pupil) + (1 | school)", **options):
    return nw.growth(formula, waves(data).assign(one=1), person="pupil", **options)


def contextual(**options):
    return nw.contextual("y ~ x", DATA, cluster="school", **options)


def lmm(**options):
    return nw.lmm("y ~ x + (1 | school)", DATA, **options)


SHARED = [
    ({}, {"membership": "~ x"}),
    ({}, {"starts": 5}),
    ({}, {"prior": "weak"}),
    ({"cluster": "school"}, {"random_membership": "factor"}),
    ({"classes": 2}, {"membership": "~ 1"}),
    ({"classes": 2}, {"cluster_membership": "~ z"}),
    ({"classes": 2, "membership": "~ x"}, {"membership_slopes": "free"}),
    (KINDS, {"membership_slopes": "free"}),
]


@pytest.mark.parametrize(
    ("model", "others", "idle"),
    [
        *((model, *case) for model in (lca, growth) for case in SHARED),
        (lca, {"classes": 2}, {"class_variance": "free"}),
        (lca, {"continuous": ["a"]}, {"class_variance": "free"}),
        (lca, {"classes": 2}, {"estimator": "two-step"}),
        (growth, {}, {"mixture": "~ time"}),
        (growth, {}, {"class_covariance": "free"}),
        (growth, {"classes": 2, "formula": "score ~ time"}, {"class_covariance": "scaled"}),
        (growth, {}, {"class_residual": "free"}),
        (growth, {}, {"cluster_effects": {"Intercept": "scaled"}}),
        (growth, {"classes": 2}, {"cluster_mixture": "~ time"}),
        (growth, {}, {"residual_by": "one"}),
        (contextual, {}, {"means": "observed"}),
        (contextual, {}, {"center": "grand"}),
        (contextual, {"context": ["x"]}, {"center": "grand"}),
        (contextual, {}, {"draws": 100}),
        (lmm, {}, {"chains": 2}),
        (lmm, {"method": "bayes"}, {"se": "model"}),
    ],
)
def test_an_idle_option_is_refused_by_name(model, others, idle):
    with pytest.raises(nw.InputError, match=f"^{next(iter(idle))}\\b.*no effect"):
        model(**others, **idle)


@pytest.mark.parametrize(
    ("design", "message"),
    [
        (WEIGHTS | {"fay": 0.3}, "fay applies"),
        (WEIGHTS | {"replicate_base": "w"}, "replicate_base applies"),
        ({"jackknife_zone": "zone", "jackknife_half": "half", "strata": "zone"}, "strata and psu"),
        ({"scale": "raw", "strata": "zone"}, "scale applies"),
        ({"scale": "effective", "cluster_weight": "school_w"}, "weights within clusters"),
    ],
)
def test_an_idle_part_of_a_survey_is_refused(design, message):
    with pytest.raises(nw.InputError, match=message):
        lmm(survey=nw.Survey(**design))


def test_raw_pairs_need_no_weights():
    raw = lmm(method="pairwise", survey=nw.Survey(scale="raw"))
    assert raw.loglik != pytest.approx(lmm(method="pairwise").loglik)


@pytest.mark.parametrize("model", [lca, growth, contextual, lmm])
def test_a_seed_is_always_accepted(model):
    assert model(seed=3).loglik == pytest.approx(model().loglik)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (lca, {"estimator": "two-step", "constraints": ["`item[a=1] (class 2)` == 0.8"]}),
        (growth, {"mixture": "~ time", "class_residual": "free", "random_membership": None}),
    ],
)
def test_one_class_keeps_the_rows_and_remembers_the_options(model, options):
    large = model(HOLES, classes=2, membership="~ x", starts=4, **options)
    data = large.sample.frame
    small = large.refit(data, classes=1)
    plain = model(HOLES.dropna()) if model is lca else nw.growth(large.spec.model, data.dropna(), person="pupil")
    assert (small.n_obs, small.loglik) == (large.n_obs, pytest.approx(plain.loglik))
    assert "membership='" not in str(small.spec)
    assert small.refit(data, classes=2).loglik == pytest.approx(large.loglik)
    with pytest.raises(nw.InputError, match="no effect"):
        large.refit(data, classes=1, starts=3)


def test_a_grid_gives_each_model_what_it_can_use():
    second, third = (f"`item[a=1] (class {k})` == 0.8" for k in (2, 3))
    starts = pd.Series(HOLES["kind"])
    options = {"membership": "~ x", "starts": starts, "constraints": [second, third]}
    grid = nw.choose_classes(nw.lca, ITEMS, HOLES, classes=[1, 2, 3], **options)
    fits = [grid.fits[k, 1] for k in (1, 2, 3)]
    assert [fit.spec.constraints for fit in fits] == [None, [second], [second, third]]
    assert [fit.spec.starts is starts for fit in fits] == [False, True, False]
    assert {fit.n_obs for fit in fits} == {len(HOLES.dropna())}
    assert sum(third in note for note in grid.notes) == 2


def test_the_bootstrap_starts_at_one_class():
    grid = nw.choose_classes(nw.lca, ITEMS, HOLES, classes=[1, 2], membership="~ x", starts=3, bootstrap=3)
    assert grid.table.iloc[1][["p_classes", "failed_classes"]].tolist() == [0.25, 0]


@pytest.mark.parametrize("idle", [{"cluster_membership": "~ z"}, {"constraints": ["`share (class 3)` == 0.1"]}])
def test_a_grid_refuses_what_no_model_uses(idle):
    with pytest.raises(nw.InputError, match="no effect in any"):
        nw.choose_classes(nw.lca, ITEMS, DATA, classes=[1, 2], **idle)

"""Any small simulated data set, with any mix of options, gives a coherent fit, unless cluster classes cannot differ."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mixture_data import ITEMS, MEASURES, ONE_LEVEL, SLOPE_ONLY, simulated_growth, simulated_items

import nestwise as nw
from nestwise.models.growth.spec import GrowthSpec
from nestwise.models.lca.spec import LcaSpec

SPECS = {nw.growth: GrowthSpec, nw.lca: LcaSpec}
quick = settings(max_examples=15, deadline=None, derandomize=True, database=None)
choice = st.sampled_from
SIZES = st.fixed_dictionaries({"seed": st.integers(0, 99), "schools": st.integers(4, 8), "size": st.integers(4, 8)})
COMMON = {
    "cluster": st.just("school"),
    "classes": choice([2, 3, 1]),
    "cluster_classes": choice([1, 2]),
    "membership": choice([None, "~ x"]),
    "membership_slopes": choice(["shared", "free"]),
    "cluster_membership": choice([None, "~ w"]),
    "random_membership": choice([None, None, "factor"]),
    "prior": choice([None, "weak"]),
    "se": choice(["model", "robust"]),
    "starts": st.just(4),
}
GROWTH = COMMON | {
    "person": st.just("child"),
    "mixture": choice([None, "~ 1", "~ 0 + t"]),
    "class_covariance": choice(["equal", "scaled", "free"]),
    "class_residual": choice(["equal", "free"]),
    "cluster_mixture": choice([None, "~ t"]),
}
LCA = COMMON | {"class_variance": choice(["equal", "free"]), "estimator": choice(["one-step", "two-step"])}


def assert_coherent(function, model, data, options):
    spec = SPECS[function]
    while idle := spec.unmet(spec.defaults() | options | {"model": model}):
        with pytest.raises(nw.InputError, match=r"no effect|classes must be 2 or more"):
            function(model, data, **options)
        options = {name: value for name, value in options.items() if name not in idle}
    if (options["classes"], options["cluster_classes"]) == (1, 2) and not options.get("cluster_mixture"):
        with pytest.raises(nw.InputError, match="classes must be 2 or more"):
            function(model, data, **options)
        return
    fit = function(model, data, **options)
    table = fit.tidy()
    assert np.isfinite(fit.loglik)
    np.testing.assert_allclose(fit.posterior().dropna().sum(axis=1), 1)
    np.testing.assert_allclose(fit.cluster_posterior().sum(axis=1), 1)
    assert -1e-9 <= fit.criteria["entropy"] <= 1 + 1e-9
    assert not (table["lower"] > table["upper"]).any()
    assert not (table.query("block in ['membership', 'cluster_membership']")["estimate"].abs() > 1000).any()
    assert fit.title in str(fit)
    assert len(fit.simulate(0)) == len(fit.predict()) == len(data)


@quick
@given(choice(["y ~ t", ONE_LEVEL, SLOPE_ONLY]), SIZES, st.fixed_dictionaries(GROWTH))
def test_growth_fits_are_coherent(formula, sizes, options):
    assert_coherent(nw.growth, formula, simulated_growth(**sizes), options)


@quick
@given(choice([[], MEASURES]), SIZES, st.fixed_dictionaries(LCA))
def test_lca_fits_are_coherent(measures, sizes, options):
    assert_coherent(nw.lca, ITEMS[2:] + measures, simulated_items(**sizes), options | {"continuous": measures})

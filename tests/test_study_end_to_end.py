"""The built-in studies against the real models, on a few simulated data sets."""

import pandas as pd
import pytest
from pytest import approx

from nestwise.studies.command import load_study, run_study
from nestwise.studies.records import Task, key
from nestwise.studies.scoring import score


def scored(name, method, replication=1, **levels):
    """One fit's outcome, in this process. Every true parameter must have found its estimate."""
    study = load_study(name)
    truth = study.simulate(replication, **levels)[1]
    outcome = score(Task(0, replication), method, study.replay(method, replication, **levels), truth, 0, "")
    assert outcome.status in ("ok", "boundary")
    if method not in ("one_class", "three_classes"):
        assert outcome.estimates.keys() == set(map(key, truth.parameters))
    return outcome


def far_from_truth(outcome):
    """The estimates more than four standard errors away."""
    return [name for name, (true, estimate, se, *_) in outcome.estimates.items() if abs(estimate - true) > 4 * se]


def test_weighting_from_the_command_to_its_table(tmp_path):
    where = ["informative=true", "replacement=false", "icc=0.2"]
    run_study("weighting", out=tmp_path, replications=8, where=where, workers=1)
    table = pd.read_csv(tmp_path / "performance.csv")
    assert table.estimates.tolist() == [8] * len(load_study("weighting").methods) * 7
    bias = table.query("block == 'fixed' and term == 'Intercept'").set_index("method").relative_bias
    assert bias[["unweighted", "raw", "cluster", "effective", "pairwise"]].tolist() == approx(
        [0.33, 0, 0, 0, 0], abs=0.07
    )


def test_value_added_gains_from_the_second_class():
    levels = {"clusters": 30, "size": 40, "mixture": 3, "effects": 4}
    found = {method: scored("value-added", method, 96, **levels) for method in load_study("value-added").methods}
    assert far_from_truth(found["two_classes"]) == far_from_truth(found["random_membership"]) == []
    assert all(name[2] is None for method in ("one_class", "three_classes") for name in found[method].estimates)
    assert found["two_classes"].scores["effect_mse", ""] < found["one_class"].scores["effect_mse", ""] / 2
    assert found["two_classes"].scores["accuracy", ""] > 0.8
    assert 0 < found["two_classes"].scores["entropy", ""] < 1
    assert "entropy" not in found["two_classes"].criteria
    assert min(list(found)[:3], key=lambda method: found[method].criteria["bic"]) == "two_classes"


@pytest.mark.parametrize("method", ["one-step", "two-step"])
def test_latent_classes_are_scored_in_the_true_labels(method):
    levels = {"items": 12, "quality": 0.8, "clusters": 150, "size": 60, "odds": (1.75, 5), "cluster_odds": 1.75}
    outcome = scored("latent-classes", method, **levels)
    assert far_from_truth(outcome) == []
    assert outcome.scores["accuracy", ""] == approx(0.94, abs=0.02)
    assert outcome.scores["cluster_accuracy", ""] > 0.5


@pytest.mark.parametrize("method", load_study("contextual").methods)
def test_contextual(method):
    outcome = scored("contextual", method, icc_x=0.5, icc_y=0.1, clusters=100, size=30)
    assert far_from_truth(outcome) == []
    assert outcome.estimates["contextual", None, None, None, "x"][2] == approx(0.044, rel=0.25)

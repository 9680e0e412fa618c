"""A quick sample of the seeded random designs in benchmarks/, whose data are simulated."""

import pytest
from designs import design
from reliability import outcome


@pytest.mark.parametrize("seed", range(40, 65))
def test_a_random_design_is_fitted_soundly_or_says_why_not(seed):
    kind, details = outcome(design(seed))
    assert kind in ("sound", "doubt noted", "refused"), details


HARD = {
    "tiny clusters": (990, "sound"),
    "few clusters": (3370, "sound"),
    "no residual": (65, "refused"),
    "no residual, late": (295, "refused"),
    "too few complete rows": (1188, "refused"),
    "too few complete rows, late": (1498, "refused"),
    "runaway logits": (157, "doubt noted"),
    "a class marked off": (1321, "doubt noted"),
    "tiny class": (236, "doubt noted"),
    "small class with its own variances": (1147, "doubt noted"),
}


@pytest.mark.parametrize(("seed", "expected"), HARD.values(), ids=HARD)
def test_designs_with_several_peaks_or_none(seed, expected):
    assert outcome(design(seed))[0] == expected

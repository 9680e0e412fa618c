"""A quick sample of the seeded random designs in benchmarks/, whose data are simulated."""

import pytest
from designs import design
from reliability import outcome


@pytest.mark.parametrize("seed", range(40, 65))
def test_a_random_design_is_fitted_soundly_or_says_why_not(seed):
    kind, details = outcome(design(seed))
    assert kind in ("sound", "doubt noted", "refused"), details


@pytest.mark.parametrize(
    ("seed", "expected"),
    [(990, "sound"), (3370, "sound"), (65, "refused"), (295, "refused"), (157, "doubt noted"), (236, "doubt noted")],
    ids=["tiny clusters", "few clusters", "no residual", "no residual, late", "runaway logits", "tiny class"],
)
def test_designs_with_several_peaks_or_none(seed, expected):
    assert outcome(design(seed))[0] == expected

"""A quick sample of the seeded random designs in benchmarks/, whose data are simulated."""

import pytest
from designs import design
from reliability import outcome

from nestwise.notes import Topic

CONSTANT_ITEM = 57


@pytest.mark.parametrize("seed", [seed for seed in range(40, 65) if seed != CONSTANT_ITEM])
def test_a_random_design_is_fitted_at_its_best_known_maximum(seed):
    kind, details = outcome(design(seed))
    assert kind in ("sound", "doubt noted"), details


HARD = {
    "tiny clusters": (990, "sound"),
    "few clusters": (3370, "sound"),
    "no residual": (65, "refused"),
    "no residual, late": (295, "refused"),
    "too few complete rows": (1188, "refused"),
    "too few complete rows, late": (1498, "refused"),
    "a constant item": (CONSTANT_ITEM, "refused"),
    "runaway logits": (157, "doubt noted"),
}


@pytest.mark.parametrize(("seed", "expected"), HARD.values(), ids=HARD)
def test_designs_with_several_peaks_or_none(seed, expected):
    assert outcome(design(seed))[0] == expected


MISSED = {"a class marked off": 1321, "tiny class": 236, "small class with its own variances": 1147}


@pytest.mark.parametrize("seed", MISSED.values(), ids=MISSED)
def test_where_a_longer_search_finds_more_the_default_one_notes_a_doubt(seed):
    assert any(Topic.MAXIMUM in note.affects for note in design(seed).fit().notes)

"""Every setting of the search for a mixture's maximum, with its reason. Gains and gaps are in log-likelihood."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    # How many starts: so many for two classes, and so many more for each further class at either level.
    starts: tuple[int, int] = (30, 20)
    starts_with_random_logits: tuple[int, int] = (20, 12)  # fewer, since each needs quadrature
    starts_with_cluster_effects: tuple[int, int] = (12, 8)
    few_persons: int = 1500  # among fewer, a handful can make a peak, so the starts rise back towards the full number

    # With more patterns than this, the starts race on a sample, and only their best maxima on all the data.
    pilot_patterns: int = 12_000
    pilot_persons: int = 8000
    pilot_maxima: int = 6

    # Simpler models are searched first, lightly, and their best maxima are extended.
    simpler_share: int = 3  # they get this part of the starts
    least_simpler_starts: int = 6
    extended_maxima: int = 3
    light_finishers: int = 3
    light_tolerance: float = 1e-2
    one_class_tolerance: float = 0.3  # its maximum is only a point to split

    # The race of the model itself.
    finisher_share: int = 5  # this part of the starts is run to the end
    least_finishers: int = 4
    tolerance: float = 1e-5

    # If the leading starts disagree, the surface has many peaks, and further rounds rearrange the best solution.
    agreeing_share: float = 0.8
    least_agreeing: int = 3
    enough_agreeing: int = 10  # however many others finished
    most_rounds: int = 6
    long_heat: int = 20  # steps; a peak that is hard to find is often slow to climb
    many_peaks: int = 5
    patience_among_peaks: int = 2  # rounds without a gain, where a class is spare or the peaks are many

    # A class is spare if it gains less than this, plus so much for each parameter: about what chance gives.
    spare_gain: float = 2.0
    spare_gain_per_parameter: float = 1.5

    # Under constraints that name classes, each way to give those names to the free classes is a start.
    most_labellings: int = 720  # beyond this, they are drawn at random
    constrained_fresh_share: int = 4  # this part of the starts owes nothing to the free maxima

    # Finishing the best maxima.
    most_collapses: int = 8  # of those, before the search gives up
    rivals: int = 2  # that are ranked again on fine nodes, where the coarse ones may have misled


SETTINGS = Settings()

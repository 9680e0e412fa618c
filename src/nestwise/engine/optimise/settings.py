"""Every setting of the climb to a verified maximum, with its reason. Each coordinate is scaled to about 1."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Curvature:
    """How second derivatives are taken and judged. Curvatures are relative to the information's diagonal."""

    step: float = 4e-7  # of forward differences, at which rounding and bending spoil them about equally
    long_step: float = 1e-4  # of central differences
    least_diagonal: float = 100.0  # so that scaling does not blow up a coordinate that hardly matters

    # A direction is flat if its curvature is under both.
    flat: float = 1e-5
    flat_absolutely: float = 0.05

    # Central differences measure the weak directions again, and all if rounding has left the matrix asymmetric.
    weak: float = 1e-3
    asymmetry: float = 1e-3
    approximation_error: float = 0.02  # takes the place of both where a cheaper objective gave the matrix

    # Gross rounding, as with counts in the millions, spoils those too. Of two lengths, the more symmetric result wins.
    gross_asymmetry: float = 0.02
    longest_step: float = 2e-3  # short enough for both ends to share their quadrature nodes


@dataclass(frozen=True)
class Verification:
    """When a point counts as a maximum. Gains are in log-likelihood."""

    attempts: int = 5  # further climbs, each from new second derivatives
    negligible_gain: float = 1e-7  # that Newton's step promises
    stalled_gain: float = 1e-9  # that the last climb made
    noise_share: float = 0.01  # of the objective's noise, which is added to both
    converged_gain: float = 1e-3  # a point that promises more is reported as not converged
    converged_slope: float = 1e-4  # the same for gradient² / curvature, where the information is not formed

    tolerance: float = 1e-10  # of those climbs
    tolerance_per_noise: float = 1e-5
    steps: int = 300
    noisy_steps: int = 40  # noise spoils what a long climb learns of the curvature

    # At a saddle, points at these distances are tried both ways along the direction that bends upward.
    saddle_curvature: float = -1e-7
    escapes: tuple[float, ...] = (0.003, 0.02, 0.1, 0.5, 2.0, 8.0)
    escape_gain: float = 1e-6  # less may be rounding

    # A squared coordinate is on its boundary if it is this small, and setting it to zero loses so little.
    vanishing_size: float = 0.01
    vanishing_loss: float = 5e-7


CURVATURE = Curvature()
VERIFICATION = Verification()

"""How well chains have mixed: the rank-normalised R-hat and effective sample sizes of Vehtari and others (2021)."""

from functools import lru_cache

import numpy as np
from scipy import special

from nestwise.arrays import Floats

TAIL = 0.05
NUMBERS_AT_ONCE = 2**18


def diagnose(values: Floats) -> Floats:
    """R-hat, bulk ESS and tail ESS (parameters, 3), of draws (chains, draws, parameters)."""
    step = max(1, NUMBERS_AT_ONCE // values[..., 0].size)
    by_parameter = values.transpose(2, 0, 1)
    with np.errstate(invalid="ignore", divide="ignore"):  # a parameter that never moves has no R-hat
        parts = [_diagnose(by_parameter[first : first + step]) for first in range(0, len(by_parameter), step)]
    return np.vstack(parts)


def ordered_quantile(ordered: Floats, p: float) -> Floats:
    """Of each row of sorted values, interpolated as NumPy does. A row with NaN has none."""
    position = p * (ordered.shape[1] - 1)
    below, above = ordered[:, int(position)], ordered[:, int(np.ceil(position))]
    return np.where(np.isnan(ordered[:, -1]), np.nan, below + (above - below) * (position % 1))


def _diagnose(values: Floats) -> Floats:
    """Each chain of (parameters, chains, draws) counts as two, so that a drift within it shows."""
    n = values.shape[2] // 2
    halves = np.concatenate([values[..., :n], values[..., -n:]], axis=1)
    bulk, ordered = _normal_scores(halves)
    median, low, high = (ordered_quantile(ordered, p)[:, None, None] for p in (0.5, TAIL, 1 - TAIL))
    r_hat = np.maximum(_r_hat(bulk), _r_hat(_normal_scores(np.abs(halves - median))[0]))
    sizes = _effective_size(np.stack([bulk, halves <= low, halves <= high]))
    return np.where(np.isnan(median[:, 0]), np.nan, np.column_stack([r_hat, sizes[0], sizes[1:].min(axis=0)]))


def _normal_scores(values: Floats) -> tuple[Floats, Floats]:
    """Each parameter's draws replaced by the normal quantiles of their ranks, and those draws in order."""
    flat = values.reshape(len(values), -1)
    scores, ordered, table = np.empty_like(flat), np.empty_like(flat), _scores_of_ranks(flat.shape[1])
    for row, own, rising in zip(flat, scores, ordered, strict=True):
        order = row.argsort()
        row.take(order, out=rising)
        if (rising[1:] == rising[:-1]).any():  # ties share their mean rank
            own[order] = table[rising.searchsorted(rising) + rising.searchsorted(rising, "right") - 1]
        else:
            own[order] = table[::2]
    return scores.reshape(values.shape), ordered


@lru_cache(4)
def _scores_of_ranks(n: int) -> Floats:
    """For the ranks 1, 1½, 2, … n."""
    return special.ndtri((np.arange(2, 2 * n + 1) / 2 - 3 / 8) / (n + 1 / 4))


def _r_hat(values: Floats) -> Floats:
    between, within = values.mean(axis=2).var(axis=1, ddof=1), values.var(axis=2, ddof=1).mean(axis=1)
    return np.sqrt(1 - 1 / values.shape[2] + between / within)


def _effective_size(values: Floats) -> Floats:
    """Of draws (..., chains, n). Geyer's sums of neighbouring autocorrelations count while they stay positive."""
    chains, n = values.shape[-2:]
    means, length = values.mean(axis=-1), 2 ** int(np.ceil(np.log2(2 * n)))
    spectrum = np.fft.rfft(values - means[..., None], length)
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=-2)
    covariance = np.fft.irfft(power, length)[..., : (n - 1) // 2 * 2] / n
    total = covariance[..., :1] + means.var(axis=-1, ddof=1)[..., None]
    correlation = 1 - (covariance[..., :1] * n / (n - 1) - covariance) / total
    correlation[..., 0] = 1
    even, pairs = correlation[..., ::2], correlation[..., ::2] + correlation[..., 1::2]
    pairs[..., -1] = 0
    end = (pairs > 0).argmin(axis=-1)[..., None]
    time = 2 * np.minimum.accumulate(pairs, axis=-1).clip(0).sum(axis=-1) - 1
    time += np.take_along_axis(even, end, axis=-1)[..., 0].clip(0)  # steadies the estimate for antithetic chains
    return chains * n / np.where(total[..., 0] > 0, np.maximum(time, 1 / np.log10(chains * n)), 1.0)

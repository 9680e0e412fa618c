"""Fit seeded random designs, and list any that crash, hang, leave a blank unexplained, or stop short in silence.

usage: python benchmarks/reliability.py [FIRST LAST]

Unless it says that it did not converge, or that a higher maximum may exist, a fit is checked. A mixture is searched
again from five times the starts, under another seed. Any other model fitted by maximum likelihood is climbed again
from scattered starts. A fit that is worse by more than 0.01 has stopped short.
"""

import sys
import time
import warnings
from collections import Counter
from typing import Any

import numpy as np
from designs import Design, design

import nestwise as nw
from nestwise.engine.numerics.compiled import computing
from nestwise.engine.optimise.ascent import Ascent
from nestwise.notes import Topic

SLOW = 30  # seconds of CPU


def outcome(found: Design) -> tuple[str, str]:
    """What became of a design, and the details."""
    started = time.process_time()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", RuntimeWarning)
            fit = found.fit()
            table, _ = fit.tidy(), str(fit)
    except nw.InputError as error:
        return "refused", str(error)
    except Exception as error:
        return "CRASHED", repr(error)
    if (elapsed := time.process_time() - started) > SLOW:
        return "SLOW", f"{elapsed:.0f} s"
    estimated = table[table["block"] != "loading"]
    if not np.isfinite(fit.loglik) or (estimated[["estimate", "se"]].isna().any(axis=None) and not fit.notes):
        return "BLANK", ""
    if not fit.converged:
        return "not converged", f"{elapsed:.1f} s"
    if any(Topic.MAXIMUM in note.affects for note in fit.notes):
        return "doubt noted", f"{elapsed:.1f} s"
    if found.options.get("method") != "bayes" and (gap := _shortfall(found, fit)) > 0.01:
        return "SHORT", f"by {gap:.3f}"
    return "sound", f"{elapsed:.1f} s"


def _shortfall(found: Design, fit: Any) -> float:
    if found.options.get("classes", 1) > 1:
        longer = found.fit(starts=5 * fit.model.search.starts, seed=1)
        if fit.model.steps:  # only the first step is a search
            return longer.model.steps.first.value - fit.model.steps.first.value
        return (longer.loglik - fit.loglik) / fit.model.weighting.multiplier
    optimum, engine = fit.estimates[0].optimum, getattr(fit.model, "mixture", None) or fit.model.engine
    theta = optimum.theta[getattr(fit.model, "p", -1) + 1 :]
    scatter = np.random.default_rng(0).normal(size=(6, len(theta))) * optimum.free[len(optimum.free) - len(theta) :]
    with computing():
        ascent = Ascent(engine.evaluate, theta * (1 + 0.5 * scatter) + 0.3 * scatter[::-1], 1e-3).run(150, 1e-5)
    return float(ascent.value.max() - optimum.value)


def main() -> int:
    first, last = map(int, sys.argv[1:] or (0, 2000))
    counts: Counter[tuple[str, str]] = Counter()
    for seed in range(first, last):
        found = design(seed)
        kind, details = outcome(found)
        counts[found.function, kind] += 1
        if kind not in ("sound", "doubt noted"):
            print(
                seed,
                kind,
                details[:110],
                found.function,
                len(found.data),
                found.model if found.function != "lca" else "",
                {k: v for k, v in found.options.items() if k not in ("person", "mixture", "continuous", "cluster")},
                flush=True,
            )
    models, kinds = (sorted({key[side] for key in counts}) for side in (0, 1))
    print("\n| Model | " + " | ".join(kinds) + " |\n|---|" + "---:|" * len(kinds))
    for model in models:
        print(f"| `{model}` | " + " | ".join(str(counts[model, kind]) for kind in kinds) + " |")
    return int(any(kind.isupper() for kind in kinds))


if __name__ == "__main__":
    sys.exit(main())

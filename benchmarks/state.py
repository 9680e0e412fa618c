"""Value added for a simulated state, and for a tenth of it: time, memory, and the coverage of teachers' intervals.

    python benchmarks/state.py [PUPILS]

Each size runs in a process of its own, on one thread. The clock is CPU time, and covers the fit, its errors and df, and
every teacher's interval and rank.
"""

import os
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from simulated import state

import nestwise as nw

MODEL = "score ~ year + poor + (1 | pupil) + (1 | teacher) + (1 | school)"


def measure(pupils: int) -> float:
    nw.value_added(nw.lmm(MODEL, state(10_000)), group="teacher")  # loads the kernels
    data = state(pupils)
    started = time.process_time()
    fit = nw.lmm(MODEL, data)
    fit.tidy()
    fitted = time.process_time()
    table = nw.value_added(fit, group="teacher")
    seconds = time.process_time() - started
    truth = data.groupby("teacher")["truth"].first()
    covered = truth.between(table["lower"], table["upper"]).mean()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(
        f"{pupils:,} pupils, {len(table):,} teachers: {seconds:.1f} s, of which the fit {fitted - started:.1f} s; "
        f"{peak:.2f} GB with the data; {covered:.1%} covered; converged: {fit.converged}",
        flush=True,
    )
    return seconds


def main() -> None:
    os.environ["NESTWISE_THREADS"] = "1"
    pupils = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        tenth, whole = pool.map(measure, [pupils // 10, pupils])
    print(f"Ten times the data take {whole / tenth:.1f} times as long.")


if __name__ == "__main__":
    main()

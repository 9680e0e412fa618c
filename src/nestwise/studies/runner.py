"""The loop that hands out batches and stores what comes back."""

import sys
import uuid
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait

from loky import cpu_count
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn, TimeRemainingColumn

from nestwise.errors import InputError, count
from nestwise.progress import wanted
from nestwise.studies import replay
from nestwise.studies.design import Design
from nestwise.studies.executors import Pool, dask_pool, local_pool
from nestwise.studies.records import FAILED, Outcome, Task
from nestwise.studies.store import Writer
from nestwise.studies.streams import pickled
from nestwise.studies.supervisor import Job, Report, run_batch

BATCH_SECONDS = 1.0
BATCH_LIMIT = 500


class Backlog:
    """The data sets not yet stored, in batches of about `BATCH_SECONDS`.

    Every condition gets its first replication before any gets its second, so a stopped run is balanced
    and the time remaining is not misled by conditions that differ in cost.
    """

    def __init__(self, store: Writer, conditions: list[int], replications: int) -> None:
        self.total = len(conditions) * replications
        self.left = self.total - store.finished(conditions, replications)
        tasks = (Task(c, replication) for replication in range(1, replications + 1) for c in conditions)
        self._tasks: Iterator[Task] = (task for task in tasks if not store.has(task))
        self._seconds: dict[int, float] = {}

    def take(self, slots: int) -> list[Task]:
        batch = []
        seconds = 0.0
        limit = min(BATCH_LIMIT, self.left // (4 * slots))  # small at the end, so that workers end together
        for task in self._tasks:
            batch.append(task)
            seconds += self._seconds.get(task.condition, BATCH_SECONDS)
            if seconds >= BATCH_SECONDS or len(batch) >= limit:
                break
        self.left -= len(batch)
        return batch

    def learn(self, outcomes: list[Outcome]) -> int:
        """Note what each condition costs. Returns the number of data sets."""
        seconds: dict[Task, float] = {}
        for outcome in outcomes:
            seconds[outcome.task] = seconds.get(outcome.task, 0) + outcome.seconds
        for task, spent in seconds.items():
            self._seconds[task.condition] = (self._seconds.get(task.condition, spent) + spent) / 2
        return len(seconds)


def run(design: Design, store: Writer, backlog: Backlog, workers: int | None, scheduler: str | None) -> None:
    """Check that the design gives what is stored, then work off the backlog."""
    try:
        job = Job(uuid.uuid4().hex, pickled(design), list(design.methods), design.timeout)
    except Exception as error:
        raise InputError(
            f"The study cannot be sent to workers: {error}. Open files and connections inside its functions."
        ) from None
    if scheduler is None:
        opened = local_pool(job.token, workers or cpu_count())
    else:
        opened = dask_pool(job.token, scheduler, lambda death: store.add([], [death]))
    with opened as pool, _progress() as progress:
        if store.has_results:
            repeated = replay.verify(store, lambda tasks: _repeat(job, pool, tasks, progress))
            if backlog.left:
                store.adopt(repeated)
        _drain(job, pool, backlog, store, progress)


def _repeat(job: Job, pool: Pool, tasks: list[Task], progress: Progress) -> list[Outcome]:
    bar = progress.add_task("Checking stored results", total=len(tasks))
    batches = min(len(tasks), 4 * max(pool.slots(), 1))
    futures = [pool.executor.submit(run_batch, job, tasks[first::batches]) for first in range(batches)]
    outcomes = []
    for future in futures:
        outcomes += future.result().outcomes
        progress.update(bar, completed=len(outcomes) // len(job.methods))
    progress.remove_task(bar)
    return outcomes


def _drain(job: Job, pool: Pool, backlog: Backlog, store: Writer, progress: Progress) -> None:
    bar = progress.add_task("Starting", total=backlog.total, completed=backlog.total - backlog.left)
    running: set[Future[Report]] = set()
    statuses: Counter[str] = Counter()
    while True:
        slots = pool.slots()
        while len(running) < max(2 * slots, 1) and (batch := backlog.take(max(slots, 1))):
            running.add(pool.executor.submit(run_batch, job, batch))
        if not running:
            return
        done, running = wait(running, timeout=1, return_when=FIRST_COMPLETED)
        reports = [future.result() for future in done]
        outcomes = [outcome for report in reports for outcome in report.outcomes]
        store.add(outcomes, [death for report in reports for death in report.deaths])
        statuses.update(outcome.status for outcome in outcomes)
        failed = count(sum(statuses[status] for status in FAILED), "failed fit")
        text = f"{count(slots, 'worker')}, {failed}" if slots else "Waiting for workers"
        progress.update(bar, advance=backlog.learn(outcomes), description=text)


def _progress() -> Progress:
    return Progress(
        "{task.description}",
        BarColumn(),
        MofNCompleteColumn(),
        "data sets",
        TimeElapsedColumn(),
        "elapsed",
        TimeRemainingColumn(),
        "left",
        console=Console(stderr=True),
        refresh_per_second=2,
        speed_estimate_period=600,
        transient=True,
        disable=not (wanted() and (sys.stderr.isatty() or _in_notebook())),
    )


def _in_notebook() -> bool:
    return "ipykernel" in sys.modules and "ipywidgets" in sys.modules

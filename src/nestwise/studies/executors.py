"""Where batches run: on this machine's cores, or on the workers of a Dask scheduler."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from nestwise.errors import InputError
from nestwise.studies.supervisor import release


class Pool(NamedTuple):
    """An executor, and a function that says how many batches it can run at once just now."""

    executor: Executor
    slots: Callable[[], int]


@contextmanager
def local_pool(token: str, workers: int) -> Iterator[Pool]:
    executor = ThreadPoolExecutor(workers, "nestwise-study")
    try:
        yield Pool(executor, lambda: workers)
    finally:
        release(token)
        executor.shutdown(cancel_futures=True)


@contextmanager
def dask_pool(token: str, address: str, on_death: Callable[[str], None]) -> Iterator[Pool]:
    """The scheduler hands a lost worker's batches to another; `on_death` hears of the loss."""
    try:
        from distributed import Client, KilledWorker
        from distributed.comm import CommClosedError
    except ImportError:
        raise InputError('A scheduler needs Dask. Install it with: pip install "nestwise[cluster]"') from None
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {address}: {error}. Start one with `dask scheduler`, "
            "and give the address that it prints."
        ) from None
    roll = _Roll(client, on_death)
    try:
        yield Pool(client.get_executor(pure=False), roll.slots)
        roll.call()
    except (KilledWorker, CommClosedError, CancelledError) as error:
        raise InputError(
            f"The cluster at {address} lost its scheduler, or one worker after another ({error!r}). "
            "Finished results are kept: run the study again to continue."
        ) from None
    finally:
        if client.status == "running":
            with suppress(OSError):
                client.run(release, token, on_error="ignore")
        client.close()


class _Roll:
    """Which workers a scheduler has. They may come and go during a run."""

    def __init__(self, client: Any, on_death: Callable[[str], None]) -> None:
        self.client = client
        self.on_death = on_death
        self.threads: dict[str, int] = {}
        self.called = -float("inf")

    def slots(self) -> int:
        if time.monotonic() - self.called > 1:
            self.call()
        return sum(self.threads.values())

    def call(self) -> None:
        if self.client.status != "running":
            raise CancelledError("the connection closed")
        present = self.client.nthreads()
        for address in self.threads.keys() - present.keys():
            self.on_death(f"The Dask worker at {address} left during the run.")
        self.threads = present
        self.called = time.monotonic()

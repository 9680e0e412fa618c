"""Signs of life on stderr during long fits. ``NESTWISE_PROGRESS=0`` turns them off."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from nestwise.text import visible

PATIENCE = 2.0  # seconds of silence before a fit shows what it is doing


def wanted() -> bool:
    return os.environ.get("NESTWISE_PROGRESS") != "0"


@cache
def announce_compiling() -> None:
    if wanted():
        print("nestwise: compiling its numerical routines, which is needed once", file=sys.stderr)


class _Display:
    def __init__(self, patience: float = PATIENCE) -> None:
        self.patience = patience
        self.started = time.monotonic()
        self.status: Any = None

    def show(self, text: str) -> None:
        elapsed = time.monotonic() - self.started
        if elapsed < self.patience:
            return
        from rich.console import Console
        from rich.text import Text

        if self.status is None:
            self.status = Console(stderr=True).status("")
            self.status.start()
        self.status.update(Text(f"{visible(text)} ({elapsed:.0f} s)"))


_display: ContextVar[_Display | None] = ContextVar("display", default=None)


@contextmanager
def shown() -> Iterator[None]:
    """Show what ``step`` reports inside this block, once the block has run for a while."""
    if _display.get() or not wanted():
        yield
        return
    display = _Display()
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)
        if display.status:
            display.status.stop()


def step(text: str) -> None:
    if display := _display.get():
        display.show(text)


@contextmanager
def silenced() -> Iterator[None]:
    """Keep the steps of an inner task from replacing those of the task around it."""
    token = _display.set(_Display(float("inf")))
    try:
        yield
    finally:
        _display.reset(token)

"""An attribute that is computed when it is first read."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class lazy(Generic[Value]):
    """As ``cached_property``, which on Python 3.11 makes threads queue even for different objects."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self.compute = compute

    def __get__(self, instance: Any, owner: Any) -> Value:
        value = vars(instance)[self.compute.__name__] = self.compute(instance)
        return value

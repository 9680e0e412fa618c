"""The options that all mixtures share."""

from dataclasses import dataclass
from typing import Any

from nestwise.errors import InputError
from nestwise.inference.spec import Spec
from nestwise.options import at_least

MOST_CLASSES = 50
MOST_STARTS = 5000


@dataclass(frozen=True, kw_only=True, eq=False)
class MixtureSpec(Spec):
    classes: int
    cluster: str | None
    cluster_classes: int
    membership: str | None
    membership_slopes: str
    cluster_membership: str | None
    random_membership: str | None
    starts: Any
    prior: str | None

    def __post_init__(self) -> None:
        at_least(1, classes=self.classes, cluster_classes=self.cluster_classes)
        if max(self.classes, self.cluster_classes) > MOST_CLASSES:
            raise InputError(f"At most {MOST_CLASSES} classes are supported at either level.")
        if isinstance(self.starts, int) and not 1 <= self.starts <= MOST_STARTS:
            raise InputError(f"starts must be between 1 and {MOST_STARTS:,}, not {self.starts}.")

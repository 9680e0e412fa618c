"""What a model took from its own data, for a model of other data to take over."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd


@dataclass(frozen=True, eq=False)
class Learnt:
    """Centres, bases, origins and the like. They give the parameters their meaning.

    A frame carries them to wherever one would be learnt, so a model that is prepared on it has the same parameters.
    """

    entries: Mapping[Any, Any]

    def __deepcopy__(self, memo: Any) -> Self:
        """pandas copies a frame's attrs at every step."""
        return self

    def attached(self, frame: pd.DataFrame) -> pd.DataFrame:
        marked = frame.copy(deep=False)
        marked.attrs = {"learnt": self}
        return marked


def is_other_sample(frame: pd.DataFrame) -> bool:
    """Whether it takes over from another. Its units are then new ones, whatever their ids."""
    return "learnt" in frame.attrs


def recall(frame: pd.DataFrame, subject: Any) -> Any:
    """What the frame carries on a subject, or None."""
    return frame.attrs["learnt"].entries.get(subject) if is_other_sample(frame) else None

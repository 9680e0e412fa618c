"""Priors, as users write them."""

import math
import re
from dataclasses import dataclass

import numpy as np

from nestwise.arrays import Floats
from nestwise.errors import InputError


@dataclass(frozen=True)
class VariancePrior:
    """Half-t on each SD, or else inverse gamma (a, b) on each variance, up to ``upper``."""

    text: str
    a: float = -1.0
    b: float = 0.0
    upper: float = math.inf

    @classmethod
    def parse(cls, text: str) -> "VariancePrior":
        match _call(text):
            case "half_t", []:
                return cls("half_t")
            case "inverse_gamma", [a, b] if b > 0 or (b == 0 and a < 0):
                return cls(text, a, b)
            case "inverse_gamma", [_, _]:
                raise InputError(
                    f"The prior {text} leaves the posterior improper: it puts infinite mass on a variance of zero. "
                    "Use 'half_t', or a positive second number."
                )
            case "uniform", [0, upper] if upper > 0:
                return cls(text, upper=upper)
        raise InputError(f"prior must be 'half_t', 'inverse_gamma(a, b)' or 'uniform(0, u)', not {text!r}.")

    @property
    def adaptive(self) -> bool:
        return self.text == "half_t"

    def array(self, unit: float, sd: float) -> Floats:
        """For the sampler, which measures the variable in ``unit``. ``sd`` is the variable's SD."""
        return np.array([self.a, self.b / unit**2, self.upper / unit**2, sd / unit if self.adaptive else 0.0])

    def require_proper(self, name: str, units: int, flat: int, effects: int) -> None:
        """For a level with a covariance matrix of order ``effects``.

        ``flat`` coefficients without a prior each use up one of the units, which matters unless there is a limit.
        """
        if self.adaptive or self.a > 0:
            return
        needed = 2 * (effects - 1) - 2 * self.a
        if math.isinf(self.upper) and units <= needed + flat:
            raise InputError(
                f"The prior {self.text} leaves the posterior improper: it needs more than {needed + flat:g} values of "
                f"{name}, and there are {units}. Use 'half_t'."
            )
        if units <= needed:
            raise InputError(f"{units} values of {name} are too few for the prior {self.text}. Use 'half_t'.")


def normal(text: str) -> tuple[float, float]:
    """The mean and SD in ``normal(0, 2.5)``."""
    match _call(text):
        case "normal", [mean, sd] if sd > 0:
            return mean, sd
    raise InputError(f"A coefficient's prior must be 'normal(mean, sd)' with a positive SD, not {text!r}.")


def _call(text: str) -> tuple[str, list[float]]:
    """The name and numbers in ``name(1, 2)``; an empty name if the text is not like that."""
    found = re.fullmatch(r"\s*(\w+)\s*(?:\((.*)\))?\s*", text)
    try:
        numbers = [float(part) for part in found[2].split(",")] if found and found[2] else []
    except ValueError:
        return "", []
    return (found[1], numbers) if found and all(map(math.isfinite, numbers)) else ("", [])

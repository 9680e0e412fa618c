"""The result of a latent class model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from nestwise.models.lca.model import LatentClassModel
from nestwise.models.mixtures.result import SPREADS, MixtureFit


@dataclass(frozen=True, eq=False, repr=False)
class LatentClassFit(MixtureFit[LatentClassModel]):
    """Latent classes or profiles, and the classes of their clusters."""

    def _figures(self) -> list[Callable[..., Any]]:
        from nestwise.models.lca.figures import profiles

        return [profiles, *super()._figures()]

    def _residual_figures(self) -> list[Callable[..., Any]]:
        return []

    def _model_sentences(self) -> list[str]:
        if len(self.labels()) == 1:
            return []
        sentences = ["Items were taken to be independent within a class."]
        if self.model.coding.continuous:
            spread = SPREADS["free" if self.model.items.free_variance else "equal"]
            sentences.append(f"Continuous items were normal, with variances that were {spread}.")
        sentences += super()._model_sentences()
        if self.model.steps:
            sentences.append(
                "The item parameters were estimated without the predictors, and then held fixed; the standard errors "
                "allow for that first step."
            )
        return sentences

"""The methods paragraph: how a result was obtained, in prose for a paper."""

from collections.abc import Sequence
from inspect import signature
from typing import Any

import numpy as np

from nestwise import __version__
from nestwise.data.survey.replicates import METHODS
from nestwise.data.survey.weights import Weighting
from nestwise.errors import count, some
from nestwise.inference.bayes.chains import WARM_UP
from nestwise.models.contextual.spec import Contextual
from nestwise.models.growth.model import GrowthModel
from nestwise.models.integrated import IntegratedModel
from nestwise.models.lca.model import LatentClassModel
from nestwise.models.mixtures.result import MixtureFit
from nestwise.results.bayes import BayesFit
from nestwise.results.fit import Fit
from nestwise.results.result import Result

ESTIMATORS = {"REML": "restricted maximum likelihood (REML)", "pairwise likelihood": "pairwise composite likelihood"}
DETAILS = {
    "trials": "The outcome counted successes out of {}.",
    "offset": "The offset was {}.",
    "residual_by": "The residual variance differed by {}.",
    "cluster_mixture": "The curves also differed by cluster class, in the terms ~ {}.",
}
REACH = {
    "shared": "was the same in all classes",
    "scaled": "acted on each class with its own loading",
    "separate": "was separate for each class",
}
SPREADS = {"equal": "held equal across classes", "scaled": "proportional across classes", "free": "class-specific"}
SCALINGS = {"cluster": "its sample size", "effective": "its effective sample size"}


def methods(result: Result) -> str:
    sentences = [*_model(result), *_sample(result)]
    if isinstance(result, Fit):
        sentences += [*_search(result), *_integration(result), *_weights(result.model.weighting), *_errors(result)]
        if not result.converged:
            sentences.append("The estimation did not converge.")
    if isinstance(result, BayesFit):
        sentences += _sampling(result)
    return " ".join([*sentences, f"The analysis used nestwise {__version__}."])


def _option(result: Result, name: str) -> Any:
    parameter = signature(result.call.function).parameters.get(name)
    return result.call.options.get(name, parameter and parameter.default)


def _listed(words: Sequence[str]) -> str:
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else words[0]


def _model(result: Any) -> list[str]:
    name, _, estimator = result.title.partition(", by ")
    model = result.call.model
    what = (
        f", with the formula {model},"
        if isinstance(model, str)
        else f" to {count(len(model), 'item')} ({some(model, 12)})"
    )
    by = f" by {ESTIMATORS.get(estimator, estimator)}" if estimator else ""
    sentences = [f"We fitted a {name[0].lower()}{name[1:]}{what}{by}".rstrip(",") + "."]
    if isinstance(result, Contextual):
        sentences += _means(result)
    for name, sentence in DETAILS.items():
        if value := _option(result, name):
            sentences.append(sentence.format(str(value).strip("~ ")))
    if isinstance(result, MixtureFit) and len(result.labels()) > 1:
        sentences += _curves(result) if isinstance(result.model, GrowthModel) else _items(result)
        sentences += _membership(result)
    return sentences


def _means(result: Any) -> list[str]:
    if not result.model.context:
        return []
    context = _listed(result.model.context)
    if result.means == "latent":
        controls = result.model.joint.names[result.model.data.others]
        split = [f"{_listed(controls)} also had latent means, with one slope at both levels."] if controls else []
        return [
            f"Cluster means of {context} were treated as latent, which corrects the slopes between clusters for "
            "sampling error in the means.",
            *split,
        ]
    return [
        f"The observed cluster means of {context} were used, with persons' values centred at the "
        f"{_option(result, 'center')} mean."
    ]


def _curves(fit: MixtureFit[GrowthModel]) -> list[str]:
    linear, effects = fit.model.linear, fit.model.cluster_effects
    varying = [name for name, own in zip(linear.fixed.names, fit.model.varies, strict=True) if own]
    covariance, residual = SPREADS[_option(fit, "class_covariance")], SPREADS[_option(fit, "class_residual")]
    if not linear.random[0].names:
        spreads = f"the residual variance was {residual}"
    elif covariance == residual:
        spreads = f"the persons' covariance matrix and the residual variance were {residual}"
    else:
        spreads = f"the persons' covariance matrix was {covariance} and the residual variance was {residual}"
    sentences = [f"Classes differed in the coefficients of {_listed(varying)}; {spreads}."]
    for term, kind in zip(effects.part.names, effects.kinds, strict=True):
        sentences.append(f"The cluster effect on {term} {REACH.get(str(kind), 'acted only on specified classes')}.")
    return sentences


def _items(fit: MixtureFit[Any]) -> list[str]:
    sentences = ["Items were taken to be independent within a class."]
    if _option(fit, "continuous"):
        spread = SPREADS[_option(fit, "class_variance")]
        sentences.append(f"Continuous items were normal, with variances that were {spread}.")
    return sentences


def _membership(fit: MixtureFit[Any]) -> list[str]:
    sentences = []
    for name, noun in (("membership", "Class"), ("cluster_membership", "Cluster class")):
        if terms := _option(fit, name):
            sentences.append(f"{noun} was predicted from {terms.strip('~ ')} by multinomial logistic regression.")
    if dimensions := fit.model.classes.membership.effects:
        effects = "one normal factor" if dimensions == 1 else "correlated normal effects"
        sentences.append(f"The class logits varied between clusters through {effects}.")
    if fit.model.steps:
        sentences.append("The item parameters were estimated without the predictors, and then held fixed.")
    if _option(fit, "prior"):
        sentences.append("A weak prior, worth one observation, was added, so the estimates are posterior modes.")
    return sentences


def _sample(result: Result) -> list[str]:
    sample = result.sample
    has_items = isinstance(result, Fit) and isinstance(result.model, LatentClassModel)
    rows = count(result.n_obs, "person" if has_items else "observation")
    units = []
    for level in sample.levels:
        link, noun = ("of", "person") if level is sample.persons else ("in", "cluster")
        units.append(f"{link} {count(len(level), noun)} ({level.name})")
    sentences = [f"The sample comprised {' '.join([rows, *units])}."]
    if sample.dropped:
        causes = _listed([f"{number:,} {cause}" for cause, number in sample.dropped.items()])
        sentences.append(f"We excluded {sum(sample.dropped.values()):,} of {len(sample.frame):,} rows ({causes}).")
    incomplete = int(sample.frame[list(sample.variables)].take(sample.rows).isna().any(axis=1).sum())
    pooled = len(result.estimates) if isinstance(result, Fit) else 1
    if incomplete:
        sentences.append(
            f"Incomplete cases ({incomplete:,}) were kept, by full-information estimation, which assumes that values "
            "are missing at random."
        )
    elif not sample.dropped and pooled == 1:
        sentences.append("No row had a missing value on the model's variables.")
    if sample.persons and np.ptp(sample.persons.sizes):
        sentences.append("Persons contributed all their available occasions, assuming others were missing at random.")
    if pooled > 1:
        kind = "sets of plausible values" if sample.survey and sample.survey.plausible_values else "imputed data sets"
        sentences.append(f"The model was fitted to each of {pooled} {kind}, and the results pooled by Rubin's rules.")
    return sentences


def _search(fit: Fit[Any]) -> list[str]:
    if not isinstance(fit, MixtureFit) or len(fit.labels()) * len(fit.labels(clusters=True)) == 1:
        return []
    search = fit.model.search
    if search.starts == 1:
        return ["The likelihood was maximised from a single start, so a higher maximum may exist."]
    return [
        f"To guard against local maxima we searched from {search.starts:,} starts (seed {fit.model.seed or 0}); "
        f"{search.finished:,} were run to convergence, and {search.recurrences:,} of those reached the best likelihood."
    ]


def _integration(fit: Fit[Any]) -> list[str]:
    model = fit.model
    if isinstance(model, IntegratedModel) and model.nodes:
        return [
            f"Cluster effects were integrated out by adaptive quadrature in {model.nodes}; a finer rule changed the "
            f"log-likelihood by less than {np.floor(model.search.integration_error * 1000 + 1) / 1000:.3f}."
        ]
    return ["The likelihood has a closed form, so no numerical integration was needed."]


def _weights(weighting: Weighting) -> list[str]:
    survey = weighting.survey
    clusters = weighting.sample.clusters
    named = weighting.survey.cluster_weight
    if not survey.weight_columns or weighting.ignored == len(weighting.raw):
        return ["No sampling weights were used."]
    own = None if weighting.ignored else survey.person_weight
    parts = []
    if own and clusters:
        reading = "divided by the cluster weight" if survey.total_weight else "conditional on the cluster"
        parts.append(f"persons ({own}, {reading})")
    elif own:
        parts.append(f"persons ({own})")
    if named:
        parts.append(f"clusters ({', '.join(named.values()) if isinstance(named, dict) else named})")
    applied = f"Sampling weights were applied to {_listed(parts)}"
    if weighting.scaling == "raw":
        return [f"{applied}, without scaling."]
    within = f"within each cluster to sum to {SCALINGS[weighting.scaling]}, and " if clusters and own else ""
    return [f"{applied}.", f"They were scaled {within}to sum to the sample size overall."]


def _errors(fit: Fit[Any]) -> list[str]:
    first, weighting = fit.estimates[0], fit.model.weighting
    survey, levels = weighting.survey, fit.sample.levels
    if first.root is None:
        return ["Standard errors were not computed."]
    if replication := weighting.replication:
        source = f"{len(replication)} replicates, by {METHODS[replication.method]}"
        if replication.method == "fay":
            source += f" (factor {survey.fay})"
    elif first.design_based:
        source = "the delete-one jackknife" if first.jackknifed else "the sandwich estimator"
        if unit := survey.psu or (levels[-1].name if levels else None):
            source += f", clustered by {unit}"
        if survey.strata:
            source += f" within {count(len(weighting.units.per_stratum), 'stratum', 'strata')}"
    elif np.isfinite(first.parameters.df).any():
        return [
            f"Standard errors are model-based, and tests of fixed effects use {fit.model.df_method} degrees of freedom."
        ]
    else:
        source = "the observed information"
        if isinstance(fit.model, IntegratedModel) and fit.model.steps:
            source += ", allowing for the first step"
        return [f"Standard errors are model-based, and come from {source}."]
    if first.jackknifed:
        return [f"Standard errors come from {source}, and each test uses its effective degrees of freedom."]
    return [f"Standard errors come from {source}, with {count(weighting.df, 'degree')} of freedom."]


def _sampling(fit: BayesFit[Any]) -> list[str]:
    chains = fit.draws.index.get_level_values("chain").nunique()
    checks = fit.diagnostics
    return [
        f"The priors were as follows: {dict(fit._facts())['Priors']}.",
        f"We ran {count(chains, 'chain')}, and kept {len(fit.draws) // chains:,} draws of each "
        f"after {WARM_UP:,} to warm up.",
        f"The largest R-hat was {checks['r_hat'].max():.3f}, and the smallest effective sample sizes were "
        f"{checks['ess_bulk'].min():,.0f} (bulk) and {checks['ess_tail'].min():,.0f} (tail)"
        f"{'' if fit.converged else ', so the chains did not converge'}.",
        "We report posterior medians, standard deviations and equal-tailed 95% intervals.",
        "No sampling weights were used.",
    ]

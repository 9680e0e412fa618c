"""Simulated data for the mixture tests, and their likelihoods written naively from ``tidy()`` values alone."""

from functools import cache
from itertools import combinations_with_replacement, product
from statistics import median_low

import numpy as np
import pandas as pd
from scipy.special import log_softmax, logsumexp

import nestwise as nw

ONE_LEVEL = "y ~ t + (t | child)"
TWO_LEVEL = "y ~ t + (t | child) + (t | school)"
SLOPE_ONLY = "y ~ t + (1 | child) + (0 + t | school)"
ITEMS = ["a", "b", "c", "d", "e", "f"]
MEASURES = ["u", "v"]
SCHOOLS = {"cluster": "school"}
KINDS = SCHOOLS | {"cluster_classes": 2}
EQUAL_SHARES = {"random_membership": None}
MIXED = {"continuous": MEASURES}
AR1 = {"residual_correlation": "ar1", "time": "wave"}
UNSTRUCTURED = AR1 | {"residual_correlation": "unstructured"}
CASES = {
    "one class": (TWO_LEVEL, {"classes": 1}),
    "latent class growth": ("y ~ t", {"class_residual": "free"}),
    "growth mixture": (ONE_LEVEL, {}),
    "three curves": (ONE_LEVEL, {"classes": 3, "membership": "~ x"}),
    "uncorrelated": ("y ~ t + (t || child)", {}),
    "some terms differ": ("y ~ z + t + t:x + (1 | child)", {"mixture": "~ t"}),
    "shared intercept": ("y ~ z + t + (t | child)", {"mixture": "~ 0 + t"}),
    "scaled covariance": (ONE_LEVEL, {"class_covariance": "scaled"}),
    "free covariance": (ONE_LEVEL, {"class_covariance": "free", "class_residual": "free"}),
    "residual by wave": (ONE_LEVEL, {"residual_by": "wave"}),
    "residual by wave and class": ("y ~ t + (1 | child)", {"residual_by": "wave", "class_residual": "free"}),
    "ar1 alone": ("y ~ t", AR1 | {"class_residual": "free"}),
    "ar1 at uneven times": ("y ~ t", AR1 | {"time": "t", "residual_by": "wave"}),
    "unstructured": ("y ~ t", UNSTRUCTURED | {"residual_by": "wave", "class_residual": "free"}),
    "ar1 in two levels": (SLOPE_ONLY, AR1 | {"class_covariance": "free"}),
    "ar1 and cluster classes": ("y ~ t + (1 | child)", AR1 | KINDS | {"cluster_mixture": "~ 0 + t"}),
    "two levels": (TWO_LEVEL, EQUAL_SHARES),
    "two levels, uncorrelated": ("y ~ t + (t | child) + (t || school)", EQUAL_SHARES),
    "shared effects": (TWO_LEVEL, EQUAL_SHARES | {"cluster_effects": {"t": "shared"}}),
    "both scaled": (TWO_LEVEL, EQUAL_SHARES | {"cluster_effects": {"Intercept": "scaled"}}),
    "scaled slope": (SLOPE_ONLY, EQUAL_SHARES),
    "separate": (SLOPE_ONLY, EQUAL_SHARES | {"cluster_effects": {"t": "separate"}}),
    "listed": (TWO_LEVEL, EQUAL_SHARES | {"cluster_effects": {"t": [2]}}),
    "two listed": (SLOPE_ONLY, EQUAL_SHARES | {"classes": 3, "cluster_effects": {"t": [1, 3]}}),
    "listed apart": (TWO_LEVEL, EQUAL_SHARES | {"cluster_effects": {"Intercept": [1], "t": [2]}}),
    "shares by default": (TWO_LEVEL, {}),
    "growth cluster classes": (ONE_LEVEL, KINDS),
    "cluster mixture": ("y ~ z + t + (1 | child)", KINDS | {"cluster_mixture": "~ t", "mixture": "~ t"}),
    "cluster mixture alone": (ONE_LEVEL, KINDS | {"classes": 1, "cluster_mixture": "~ 0 + t"}),
    "cluster classes and effects": (SLOPE_ONLY, {"cluster_classes": 2, "cluster_membership": "~ w"}),
    "effects and random logits": (SLOPE_ONLY, {"random_membership": "factor", "membership": "~ x"}),
    "growth random logits": (ONE_LEVEL, SCHOOLS | {"random_membership": "full", "membership": "~ w"}),
    "one profile": (ITEMS + MEASURES, MIXED | {"classes": 1}),
    "items": (ITEMS[2:], {}),
    "mixed items": (ITEMS[3:] + MEASURES, MIXED),
    "free variances": (ITEMS[:2] + MEASURES, MIXED | {"class_variance": "free"}),
    "three classes": (ITEMS, {"classes": 3, "membership": "~ x + w"}),
    "cluster classes": (ITEMS[2:], KINDS),
    "predictors at both levels": (ITEMS[2:], KINDS | {"membership": "~ x", "cluster_membership": "~ w"}),
    "free slopes": (ITEMS[2:], KINDS | {"membership": "~ x", "membership_slopes": "free"}),
    "factor": (ITEMS[2:], SCHOOLS | {"membership": "~ x", "random_membership": "factor"}),
    "three on a factor": (ITEMS, SCHOOLS | {"classes": 3, "membership": "~ x", "random_membership": "factor"}),
    "three, full": (ITEMS, SCHOOLS | {"classes": 3, "membership": "~ x", "random_membership": "full"}),
    "cluster classes and a factor": (ITEMS, KINDS | {"membership": "~ x", "random_membership": "factor"}),
}


def _persons(rng, schools, size, classes):
    """Two kinds of school, a normal school effect on the logits, and a predictor at each level."""
    school = np.repeat(np.arange(schools), rng.integers(size - size // 3, size + size // 3 + 1, schools))
    w = rng.normal(size=schools)
    kind = (w + rng.logistic(size=schools) > 0.4)[school]
    x = rng.normal(size=len(school))
    logits = np.outer(2.4 * kind - 1.3 + 0.7 * x, [0, 1, 0.4][:classes]) - [0, 0.1, 0.3][:classes]
    logits += rng.normal(0, 0.6, (schools, classes))[school]
    truth = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    return pd.DataFrame({"school": school, "kind": kind * 1, "x": x, "w": w[school], "truth": truth})


def simulated_growth(seed=1, schools=24, size=12, classes=2):
    """Four waves at individual times, a tenth of them missed. Schools move the second class's slope most."""
    rng = np.random.default_rng(seed)
    people = _persons(rng, schools, size, classes).rename_axis("child").reset_index()
    own = rng.multivariate_normal([0, 0], [[0.5, 0.05], [0.05, 0.1]], len(people))
    effects = rng.multivariate_normal([0, 0], [[0.3, 0.05], [0.05, 0.12]], schools)[people.school]
    level = np.array([1, 4.5, 8])[people.truth] + own[:, 0] + effects[:, 0]
    slope = np.array([0.2, 1.4, -0.5])[people.truth] + own[:, 1] + effects[:, 1] * np.array([0.5, 1, 0.7])[people.truth]
    data = people.loc[people.index.repeat(4)].reset_index(drop=True)
    data["wave"] = np.tile(np.arange(4), len(people))
    data["t"] = data.wave + rng.uniform(-0.2, 0.2, len(data))
    data["z"] = rng.normal(2, 1, len(data))
    data["y"] = level[data.child] + slope[data.child] * data.t + rng.normal(0, 0.7, len(data))
    return data[rng.random(len(data)) > 0.1].reset_index(drop=True)


def simulated_items(seed=1, schools=30, size=24, classes=2, missing=0.05):
    """Five binary items, one with three categories and two measurements, a few of them unanswered."""
    rng = np.random.default_rng(seed)
    data = _persons(rng, schools, size, classes)
    chances = np.array([[0.15] * 6, [0.85] * 6, [0.85] * 3 + [0.15] * 3])[data.truth]
    data[ITEMS] = rng.binomial([1, 1, 1, 1, 1, 2], chances).astype(float)
    means, sds = np.array([[0, 10], [1.5, 14], [-1.5, 13]]), np.array([[1, 3], [0.7, 2], [1, 2]])
    data[MEASURES] = rng.normal(means[data.truth], sds[data.truth])
    data[ITEMS + MEASURES] = data[ITEMS + MEASURES].mask(rng.random((len(data), 8)) < missing)
    return data


@cache
def fitted(name, **changes):
    """One of ``CASES``, fitted once, and its simulated data."""
    model, options = CASES[name]
    options = {"classes": 2} | options | changes
    if isinstance(model, str):
        data = simulated_growth(classes=max(options["classes"], 2))
        return nw.growth(model, data, person="child", **options), data
    data = simulated_items(classes=max(options["classes"], 2))
    data = data.dropna(subset=model, how="all")
    return nw.lca(model, data, **options), data


def notes_of(fit):
    return " ".join(fit.notes)


def rows_of(fit, block):
    return fit.tidy().query("block == @block")


def assert_same_estimates(first, second, tolerance=2e-3):
    columns = ["estimate", "se"]
    np.testing.assert_allclose(first.tidy()[columns], second.tidy()[columns], rtol=tolerance, atol=tolerance)


class Values(dict):
    """A column of ``tidy()``, by (block, group, class, cluster class, term)."""

    @classmethod
    def of(cls, fit, column="estimate"):
        table = fit.tidy()
        keys = table.iloc[:, :5].astype(object).itertuples(index=False)
        keys = [tuple(None if pd.isna(part) else part for part in key) for key in keys]
        assert len(set(keys)) == len(keys), "two rows of tidy() have the same labels"
        return cls(zip(keys, table[column], strict=True))

    def find(self, block, term=None, k=None, m=None, group=None, default=None):
        """A class's own value, or else the one that classes share."""
        keys = ((block, group, own, cluster, term) for own, cluster in product((k, None), (m, None)))
        return next((self[key] for key in keys if key in self), default)

    def terms(self, block, group=None):
        return list(dict.fromkeys(key[4] for key in self if key[:2] == (block, group)))

    def count(self, block, position):
        return max((key[position] for key in self if key[0] == block), default=1)

    def covariance(self, group, effects, k=None):
        """Of effects given as (term, the class that has it to itself or None)."""
        names = [term if own is None else f"{term}[{own}]" for term, own in effects]
        matrix = np.diag([self.find("variance", term, own or k, group=group) for term, own in effects])
        for (i, a), (j, b) in product(enumerate(names), repeat=2):
            if (value := self.find("variance", f"{a},{b}", k, group=group)) is not None:
                matrix[i, j] = matrix[j, i] = value
        return matrix

    def free(self):
        """The keys that the naive likelihood reads: no sum is constrained among them, and no loading is fixed."""
        blocks, last = {key[0] for key in self}, {}
        for key in self:
            last[key[0], key[2], key[4] and key[4].split("=")[0]] = key

        def derived(key):
            block, _, k, m, term = key
            return {
                "share": k == 1 or bool(blocks & {"membership", "share_within"}),
                "share_within": k == 1 or "membership" in blocks,
                "cluster_share": m == 1 or "cluster_membership" in blocks,
                "loading": self[key] in (0, 1),
                "item": key == last[block, k, term and term.split("=")[0]],
            }.get(block, False)

        return [key for key in self if not derived(key)]


def _design(data, terms):
    columns = [np.ones(len(data)) if term == "Intercept" else data[term.split(":")].prod(axis=1) for term in terms]
    return np.array(columns, float).reshape(len(terms), len(data)).T


class Naive:
    """The likelihood as a plain sum over cluster classes, a dense grid of cluster effects, persons and classes."""

    def __init__(self, fit, data, points=41):
        self.values, self.points, self.options = Values.of(fit), points, fit.spec.options
        self.growth = "child" in data
        self.people = data.groupby("child").first() if self.growth else data
        clustered = "cluster" in self.options or "school" in fit.spec.model
        self.cluster = pd.factorize(self.people.school, sort=True)[0] if clustered else np.arange(len(self.people))
        self.members = np.equal.outer(np.unique(self.cluster), self.cluster) * 1.0
        self.classes = range(1, self.values.count("share", 2) + 1)
        self.cluster_classes = range(1, self.values.count("cluster_share", 3) + 1)
        self.pivot = self._pivot(fit.spec.model, data)
        if self.growth:  # a missed wave becomes a row of zeros with unit variance
            data = data.set_index(["child", "wave"], drop=False).reindex(product(self.people.index, range(4)))
        self.data, self.design = data, cache(self._design)

    def _pivot(self, model, data):
        """The time from which a school's effect on the slope builds up.

        That is the typical first wave, if the effect goes with one on the intercept but reaches the classes otherwise.
        """
        kinds = {"Intercept": "shared", "t": "scaled"} | (self.options.get("cluster_effects") or {})
        reaches_otherwise = kinds["t"] == "scaled" or kinds["t"] not in ("shared", kinds["Intercept"])
        if "(t | school)" in model and self.classes[1:] and reaches_otherwise:
            return median_low(data.groupby("child")["t"].min())
        return 0.0

    def _design(self, level, terms):
        if level == "waves":
            return np.nan_to_num(_design(self.data, terms).reshape(-1, 4, len(terms))) * self.seen[..., None]
        return _design(self.people if level == "persons" else self.people.groupby(self.cluster).first(), terms)

    @property
    def seen(self):
        return self.data["y"].notna().to_numpy().reshape(-1, 4)

    def grid(self, values):
        """Each cluster effect's value at every node, and the nodes' log weights."""
        effects = [(key[4], key[2]) for key in values if key[:2] == ("variance", "school") and "," not in key[4]]
        variances, vectors = np.linalg.eigh(values.covariance("school", effects))
        root = vectors[:, variances > 1e-10] * np.sqrt(variances[variances > 1e-10])
        nodes = np.array(list(product(np.linspace(-5, 5, self.points), repeat=root.shape[1])))
        return dict(zip(effects, root @ nodes.T, strict=True)), log_softmax(-(nodes**2).sum(axis=1) / 2)

    def effect_on(self, values, effects, term, k):
        """A cluster effect as class k feels it, at every node."""
        if term == "membership" and k == 1:
            return 0.0
        shared = effects.get((term, None), 0.0) * values.find("loading", term, k, group="school", default=1.0)
        return effects.get((term, k), shared)

    def correlations(self, values):
        if self.options.get("residual_correlation") == "ar1":
            times = self.design("waves", (self.options["time"],))
            found = values.find("residual_correlation", "rho") ** np.abs(times - times.mT)
        else:
            terms = [[f"{min(a, b)},{max(a, b)}" for a in range(4)] for b in range(4)]
            found = [[values.find("residual_correlation", term, default=0) for term in row] for row in terms]
        return np.where(self.seen[:, None] & self.seen[..., None] & ~np.eye(4, dtype=bool), found, np.eye(4))

    def curve(self, values, effects, k, m):
        def columns(terms):
            return self.design("waves", tuple(terms))

        fixed, own = values.terms("fixed"), [term for term in values.terms("variance", "child") if "," not in term]
        waves = [str(wave) if "residual_by" in self.options else None for wave in range(4)]
        sd = np.sqrt(np.where(self.seen, [values.find("residual", wave, k) for wave in waves], 1))
        v = sd[:, None] * sd[..., None] * self.correlations(values)
        if own:
            v = v + columns(own) @ values.covariance("child", [(term, None) for term in own], k) @ columns(own).mT
        residual = columns(["y"]) - columns(fixed) @ np.array([[values.find("fixed", term, k, m)] for term in fixed])
        for term in {term for term, _ in effects} - {"membership"}:
            column = columns([term]) - (term == "t") * self.pivot * columns(["Intercept"])
            residual = residual - column * self.effect_on(values, effects, term, k)
        constant = np.linalg.slogdet(v)[1] + self.seen.sum(axis=1) * np.log(2 * np.pi)
        return -(constant[:, None] + (residual * (np.linalg.inv(v) @ residual)).sum(axis=1)) / 2

    def answers(self, values, effects, k, m):
        total, terms = np.zeros(len(self.data)), values.terms("item")
        for item in dict.fromkeys(term.split("=")[0] for term in terms):
            chances = [values.find("item", term, k) for term in terms if term.startswith(f"{item}=")][:-1]
            logs = np.log(np.maximum([*chances, 1 - sum(chances), 1], 1e-300))
            total += logs[np.nan_to_num(self.data[item].to_numpy(), nan=-1).astype(int)]
        for item in values.terms("item_mean"):
            gap = self.data[item].to_numpy() - values.find("item_mean", item, k)
            variance = values.find("item_variance", item, k)
            total -= np.nan_to_num(np.log(2 * np.pi * variance) + gap**2 / variance) / 2
        return total[:, None]

    def log_shares(self, values, effects, m):
        """(classes, persons or 1, nodes or 1)."""
        if terms := values.terms("membership"):
            x = self.design("persons", tuple(terms))
            logits = [x @ [[values.find("membership", term, k, m, default=0)] for term in terms] for k in self.classes]
            logits = [logits[k - 1] + self.effect_on(values, effects, "membership", k) for k in self.classes]
            return log_softmax(np.broadcast_arrays(*logits), axis=0)
        shares = [
            values.find("share_within" if self.cluster_classes[1:] else "share", None, k, m) for k in self.classes
        ]
        return np.log([1 - sum(shares[1:]), *shares[1:]])[:, None, None]

    def log_cluster_shares(self, values):
        if terms := values.terms("cluster_membership"):
            slopes = [
                [values.find("cluster_membership", t, m=m, default=0) for t in terms] for m in self.cluster_classes
            ]
            return log_softmax(slopes @ self.design("clusters", tuple(terms)).T, axis=0)
        shares = [values.find("cluster_share", m=m) for m in self.cluster_classes[1:]]
        return np.log([1 - sum(shares), *shares])[:, None]

    def joint(self, values):
        """Logs of P(data, cluster class, node) by cluster, and of P(class | those) by person."""
        (effects, weights), density = self.grid(values), self.curve if self.growth else self.answers
        by_class = np.array(
            [
                self.log_shares(values, effects, m) + np.array([density(values, effects, k, m) for k in self.classes])
                for m in self.cluster_classes
            ]
        )
        by_person = np.logaddexp.reduce(by_class, axis=1)
        by_cluster = self.members @ by_person + weights + self.log_cluster_shares(values)[..., None]
        return by_cluster, by_class - by_person[:, None]

    def by_cluster(self, values=None):
        return logsumexp(self.joint(values or self.values)[0], axis=(0, 2))

    def posteriors(self):
        """Of the classes (persons, classes), and of cluster class and node (cluster classes, clusters, nodes)."""
        by_cluster, given = self.joint(self.values)
        nodes = np.exp(by_cluster - logsumexp(by_cluster, axis=(0, 2), keepdims=True))
        return np.einsum("mkin,min->ik", np.exp(given), nodes[:, self.cluster]), nodes

    def derivatives(self, keys, step=1e-4):
        """Each cluster's scores (clusters, keys) and the observed information, by central differences."""

        def at(shift):
            moved = {key: self.values[key] + change for key, change in zip(keys, shift, strict=True)}
            return self.by_cluster(Values(self.values | moved))

        steps = step * np.eye(len(keys))
        up, down = np.array([at(s) for s in steps]), np.array([at(-s) for s in steps])
        centre, hessian = at(0 * steps[0]).sum(), np.empty(steps.shape)
        bends = (up + down).sum(axis=1) - 2 * centre
        for a, b in combinations_with_replacement(range(len(keys)), 2):
            both = (at(steps[a] + steps[b]) + at(-steps[a] - steps[b])).sum() - 2 * centre
            hessian[a, b] = hessian[b, a] = (both - bends[a] - bends[b]) / (2 * step**2)
        return (up - down).T / (2 * step), -hessian

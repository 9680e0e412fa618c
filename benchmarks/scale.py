"""Every model on simulated data: three sizes, varied shapes, very large fits, and two cores against one."""

from dataclasses import replace
from functools import partial
from typing import Any

from cases import BAYES, ML, ONE_CLASS, PAIRWISE, Case, Entry, weighted
from simulated import answers, classrooms, contexts, numbered, schools

SIZES = {"small": 30, "usual": 150, "tenfold": 1500}  # clusters
BOTH_INTERFACES = (Entry("nestwise"), Entry("command"))

FIXED = "x1 + x2 + x3"
INTERCEPTS = f"{FIXED} + (1 | school)"
GROWTH = "score ~ time + (time | student)"
TWO_CLASSES = {"person": "student", "classes": 2}
TWO_LEVELS = {"classes": 3, "cluster": "school", "cluster_classes": 2}
LATENT = {"cluster": "school", "context": ["x"], "means": "latent", "method": "ml"}
ITEMS = numbered("item", 10)
MIXED_PEERS = ["mixedlm", "lme4"]
LAPLACE_PEERS = [Entry(peer, "Laplace", same_likelihood=False) for peer in MIXED_PEERS]

# Each model's simulator lacks only the number of clusters.
PUPILS = partial(schools, size=30)
MODELS = {
    case.name: case
    for case in [
        Case("lmm", PUPILS, "lmm", f"y ~ {FIXED} + (x1 | school)", ML, [*MIXED_PEERS, "statsmodels"]),
        Case("lmm_weighted", PUPILS, "lmm", f"y ~ {INTERCEPTS}", weighted("cluster"), ["WeMix"]),
        Case("lmm_pairwise", PUPILS, "lmm", f"y ~ {INTERCEPTS}", PAIRWISE, ["svylme"]),
        Case("lmm_bayes", PUPILS, "lmm", f"y ~ {INTERCEPTS}", BAYES, ["rjags"]),
        Case("glmm", PUPILS, "glmm", f"passed ~ {INTERCEPTS}", {"family": "binomial"}, MIXED_PEERS),
        Case("contextual", partial(contexts, size=30), "contextual", "y ~ x", LATENT, ["lavaan"]),
        Case("contextual_bayes", partial(contexts, size=30), "contextual", "y ~ x", LATENT | BAYES, ["rjags"]),
        Case("growth", partial(classrooms, size=5), "growth", GROWTH, TWO_CLASSES | {"starts": 30}, ["lcmm"]),
        Case(
            "growth_two_level",
            partial(classrooms, size=20),
            "growth",
            f"{GROWTH} + (time | teacher)",
            TWO_CLASSES,
            [ONE_CLASS],
            1,
        ),
        Case(
            "lca",
            partial(answers, size=30),
            "lca",
            ITEMS,
            {"classes": 3, "starts": 20},
            ["polca", "poLCA", "stepmix"],
        ),
        Case("lca_two_level", partial(answers, size=30), "lca", ITEMS, TWO_LEVELS, ["multilevLCA", "glca"]),
    ]
}


def variant(base: str, name: str, shape: dict[str, Any], options: dict[str, Any] | None = None, **changes: Any) -> Case:
    """One of `MODELS`, with `shape` passed to its simulator, more `options`, and other fields changed."""
    case = MODELS[base]
    assert callable(case.data)
    return replace(
        case,
        name=f"{base}_{name}",
        data=partial(case.data, **{"clusters": SIZES["usual"], **shape}),
        options=case.options | (options or {}),
        **{"ours": BOTH_INTERFACES, **changes},
    )


CLUSTER_SHAPES = {
    "tiny_clusters": {"clusters": 2000, "size": 3},
    "huge_clusters": {"clusters": 12, "size": 2000},
}
FORTY = " + ".join(numbered("x", 40))
CURVE = "score ~ time + time2 + x + (time | student)"

SCALE = [
    *(variant(base, size, {"clusters": clusters}) for base in MODELS for size, clusters in SIZES.items()),
    *(
        variant(base, name, shape)
        for base in ("lmm", "glmm", "contextual", "growth_two_level", "lca_two_level")
        for name, shape in CLUSTER_SHAPES.items()
    ),
    variant("lmm", "three_levels", {}, model=f"y ~ {INTERCEPTS} + (1 | district)", rivals=MIXED_PEERS),
    variant("lmm", "40_predictors", {"predictors": 40}, model=f"y ~ {FORTY} + (x1 | school)"),
    variant("lmm", "3_effects", {"slopes": 2}, model=f"y ~ {FIXED} + (x1 + x2 | school)"),
    variant("lmm", "4_effects", {"slopes": 3}, model=f"y ~ {FIXED} + ({FIXED} | school)"),
    variant("glmm", "40_predictors", {"predictors": 40}, model=f"passed ~ {FORTY} + (1 | school)"),
    variant("glmm", "slope", {}, model=f"passed ~ {FIXED} + (x1 | school)", rivals=LAPLACE_PEERS),
    variant("glmm", "poisson", {}, {"family": "poisson"}, model=f"absences ~ {INTERCEPTS}"),
    variant("contextual", "missing", {"missing": 0.4}, {"missing": "fiml"}),
    variant("growth", "individual_times", {"waves": 5, "jitter": 0.2}),
    variant("growth", "missing", {"waves": 6, "missing": 0.4}),
    variant("growth_two_level", "individual_times", {"waves": 5, "jitter": 0.2}),
    variant(
        "growth_two_level",
        "3_effects",
        {"waves": 5, "extra_effects": 1},
        model=f"{CURVE} + (time + time2 | teacher)",
    ),
    variant(
        "growth_two_level",
        "4_effects",
        {"waves": 5, "extra_effects": 2},
        model=f"{CURVE} + (time + time2 + x | teacher)",
    ),
    *(
        case
        for base in ("lca", "lca_two_level")
        for case in (
            variant(base, "50_items", {"items": 50}, model=numbered("item", 50)),
            variant(base, "6_classes", {"items": 20, "classes": 6}, {"classes": 6}, model=numbered("item", 20)),
            variant(base, "missing", {"missing": 0.4}),
        )
    ),
]


def very_large(base: str, clusters: int, shape: dict[str, Any], **changes: Any) -> Case:
    """A fit that may take 2 GB beyond its data, and 12 times as long as on a tenth of the clusters."""
    tenth = variant(base, "tenth", shape | {"clusters": clusters // 10})
    rival = Entry("nestwise", "a tenth of the rows", data=tenth.data, same_likelihood=False)
    case = variant(base, "very_large", shape | {"clusters": clusters}, **changes)
    return replace(case, ours=[Entry("nestwise")], rivals=[rival], target=1 / 12, megabytes=2000)


def two_cores(base: str, clusters: int, shape: dict[str, Any], **changes: Any) -> Case:
    ours, rival = Entry("nestwise", "two cores", threads=2), Entry("nestwise", "one core")
    return variant(
        base, "two_cores", shape | {"clusters": clusters}, ours=[ours], rivals=[rival], target=1.7, **changes
    )


MIXTURES = [
    ("lca_two_level", 20_000, {"size": 50, "items": 20}, {"model": numbered("item", 20)}),
    ("growth_two_level", 5000, {"size": 40}, {"options": {"random_membership": None}}),
]
LARGE = [very_large("lmm", 400_000, {"size": 25}), *(very_large(*case, **changes) for *case, changes in MIXTURES)]
CORES = [two_cores(*case, **changes) for *case, changes in MIXTURES]

"""The speed targets: public data sets where a peer fits the model, and simulated data elsewhere."""

from functools import partial
from typing import Any

import simulated
from cases import BAYES, ML, ONE_CLASS, PAIRWISE, Case, Entry, weighted

from nestwise.studies.published.value_added import PROFILES, SPLIT_PROFILES

HSB = "math ~ meanses + catholic + cses + meanses:cses + catholic:cses + (cses | school)"
EGSINGLE = "math ~ year + (year | childid) + (year | schoolid)"
CHEM97 = "score ~ gcsecnt + (1 | school) + (1 | lea)"
HLME = "Y ~ Time * X1 + (Time | ID)"
PAQUID = "normMMSE ~ age65 + age65sq + CEP + (age65 + age65sq | ID)"
CLASSROOMS = "score ~ time + (time | student) + (time | teacher)"
STUDY_FITS = [  # as in the value-added study: from given profiles, with a first class that no teacher moves
    {},
    {"classes": 2, "starts": [PROFILES], "cluster_effects": {"time": [2]}},
    {"classes": 3, "starts": [SPLIT_PROFILES], "cluster_effects": {"time": [2, 3]}},
]
PISA_MATH = (
    "pv1math ~ look_agree + look_disagree + look_sdisagree + short_alot + short_some + short_little + male + escs"
)
PISA_BACKGROUND = "female + high_school + college + one_for + both_for + test_lang + (1 | school)"
CONTRACEPTION = "use ~ age + age2 + urban + livch1 + livch2 + livch3 + (1 | district)"

TOBACCO = ["ECIGT", "ECIGAR", "ESLT", "EELCIGT", "EHOOKAH"]
CIVICS = [
    *("obey", "rights", "local", "work", "envir", "vote"),
    *("history", "respect", "news", "protest", "discuss", "party"),
]
TRAITS = [trait + who for who in "GB" for trait in ("MORAL", "CARES", "KNOW", "LEAD", "DISHON", "INTEL")]

NYTS = {"classes": 3, "cluster": "school", "cluster_classes": 2}
LATENT = {"cluster": "school", "context": ["ses"], "means": "latent", "method": "ml"}
BINOMIAL = {"family": "binomial"}
ONE_WEIGHT = {"total_weight": "total", "cluster_weight": "w2"}
REPLICATED = {
    "plausible_values": {"y": simulated.numbered("pv", 10)},
    "replicate_weights": simulated.numbered("rw", 80),
    "replicate_method": "fay",
}

MIXED = [
    Case(name, file, "lmm", formula, ML, ["mixedlm", "lme4"], 2, pool="lmm")
    for name, file, formula in [
        ("hsb_slope_ml", "hsb82.csv", HSB),
        ("egsingle_3level_ml", "egsingle.csv", EGSINGLE),
        ("chem97_3level_ml", "chem97.csv", CHEM97),
    ]
]

GROWTH = [
    Case(name, file, "growth", formula, {"person": "ID", "starts": 30, **options}, ["lcmm"], 100)
    for name, file, formula, options in [
        ("hlme_ng2", "data_hlme.csv", HLME, {"classes": 2, "mixture": "~ Time"}),
        ("paquid_ng2", "paquid.csv", PAQUID, {"classes": 2, "mixture": "~ age65 + age65sq"}),
        ("paquid_ng3", "paquid.csv", PAQUID, {"classes": 3, "mixture": "~ age65 + age65sq"}),
    ]
]

TWO_LEVEL_GROWTH = [
    Case(
        "egsingle_two_level",
        "egsingle.csv",
        "growth",
        EGSINGLE,
        {"person": "childid", "classes": 2},
        [ONE_CLASS],
        1,
    ),
    Case(
        "classrooms_two_level",
        partial(simulated.classrooms, 60, 40),
        "growth",
        CLASSROOMS,
        {"person": "student", "classes": 2},
        [ONE_CLASS],
        1,
    ),
    Case(
        "study_three_fits",
        partial(simulated.classrooms, 60, 40),
        "growth",
        CLASSROOMS,
        {"person": "student"},
        [ONE_CLASS],
        2,
        ours=[Entry("nestwise", "one, two and three classes", options={"person": "student", "each": STUDY_FITS})],
    ),
]

CLASSES = [
    Case("nyts_3x2", "nyts18.csv", "lca", TOBACCO, NYTS, ["glca"], 20),
    Case(
        "nyts_3x2_l1_l2",
        "nyts18.csv",
        "lca",
        TOBACCO,
        NYTS | {"membership": "~ female + middle"},
        ["glca"],
        20,
    ),
    Case(
        "iea_4x2",
        "dataiea.csv.gz",
        "lca",
        CIVICS,
        {"classes": 4, "cluster": "COUNTRY", "cluster_classes": 2},
        ["multilevLCA"],
        50,
        complete_rows=True,
    ),
    Case(
        "election_k3_missing",
        "election.csv",
        "lca",
        TRAITS,
        {"classes": 3, "starts": 20},
        ["polca", "poLCA", "stepmix"],
        10,
    ),
]

SURVEY = [
    Case(
        f"pisa2012_{name}",
        "pisa2012_usa.csv",
        "lmm",
        f"{PISA_MATH} + {random}",
        weighted(scale),
        ["WeMix"],
        200,
    )
    for name, random, scale in [
        ("ri_raw", "(1 | schoolid)", "raw"),
        ("ri_eff", "(1 | schoolid)", "effective"),
        ("rs_raw", "(escs | schoolid)", "raw"),
        ("rs_size", "(escs | schoolid)", "cluster"),
        ("rs_uncorrelated_raw", "(escs || schoolid)", "raw"),
    ]
] + [
    Case(
        f"pisa2000_isei_{name}",
        "pisa2000_usa.csv",
        "lmm",
        f"isei ~ {PISA_BACKGROUND}",
        options,
        [peer],
        target,
    )
    for name, options, peer, target in [
        ("size", weighted("cluster"), "WeMix", 200),
        ("pairwise", PAIRWISE, Entry("svylme", "default method", options=PAIRWISE | {"general": True}), 50),
        ("pairwise_nested", PAIRWISE, Entry("svylme", "nested method"), 50),
    ]
]

REPLICATES = Case(
    "plausible_10_x_replicates_80",
    partial(simulated.assessment, 160, 30, values=10, replicates=80),
    "lmm",
    "y ~ x1 + x2 + x3 + (1 | school)",
    {"survey": ONE_WEIGHT | REPLICATED},
    [
        Entry(
            "nestwise",
            "one cold fit",
            options=weighted("cluster"),
            data=partial(simulated.schools, 160, 30),
            same_likelihood=False,
        )
    ],
    1 / 100,
)


def crossed(name: str, data: str, model: str, method: str = "reml", **more: Any) -> Case:
    peers = ["lmerTest"] if "mm(" in model else ["mixedlm", "lmerTest"]
    return Case(f"crossed_{name}", data, "lmm", model, {"method": method, "df": "satterthwaite"}, peers, **more)


STAR_GROWTH = "math ~ grade + small + aide + (grade | id) + (1 | tch) + (grade | sch)"
STAR_SHARED = "math ~ small + female + (1 | mm({}))"
CROSSED = [
    crossed("penicillin", "penicillin.csv", "diameter ~ 1 + (1 | plate) + (1 | sample)"),
    crossed("scotssec", "scotssec.csv", "attain ~ verbal + female + social + (1 | primary) + (1 | second)", "ml"),
    crossed("scotssec_slope", "scotssec.csv", "attain ~ verbal + female + (verbal | primary) + (1 | second)"),
    crossed("star_mm_equal", "star_grade3.csv", STAR_SHARED.format("t1, t2, t3") + " + (1 | s3)"),
    crossed("star_mm_repeated", "star_grade3.csv", STAR_SHARED.format("s1, s2, s3"), "ml"),
    crossed(
        "star_mm_weights", "star_grade1.csv", STAR_SHARED.format("t1, t2, weights=[w1, w2]") + " + (1 | sch)", "ml"
    ),
    crossed("insteval_slopes", "insteval.csv.gz", "y ~ service + (service | s) + (service | d)", query="dept <= 4"),
    crossed("star_growth", "star.csv.gz", STAR_GROWTH, target=5),
    crossed("insteval", "insteval.csv.gz", "y ~ service + (1 | s) + (1 | d) + (1 | dept)", "ml", target=5),
]


def structured(name: str, model: str, method: str, **options: str) -> Case:
    return Case(f"residuals_{name}", f"{name}.csv", "lmm", model, {"method": method, **options}, ["nlme"], 10)


AR1 = {"residual_correlation": "ar1"}
MMRM = {"residual_correlation": "unstructured", "residual_by": "month", "time": "month", "person": "id"}
RESIDUALS = [
    structured("orthodont", "distance ~ age + female + age:female + (age | subject)", "reml", residual_by="sex"),
    structured("hsb82", "math ~ cses + catholic + female + (1 | school)", "ml", residual_by="female"),
    structured("milk", "protein ~ week + mixed + lupins", "ml", person="cow", time="week", **AR1),
    structured("btheb", "bdi ~ pre + treated + month", "reml", **MMRM),
    structured("paquid", "normMMSE ~ age65 + age65sq + CEP + (1 | ID)", "reml", time="age65", **AR1),
    structured("egsingle", "math ~ year + (1 | childid) + (year | schoolid)", "ml", time="year", **AR1),
]

CONTEXT = [
    Case("hsb_latent", "hsb82.csv", "contextual", "math ~ ses", LATENT, ["lavaan"], 20),
    Case(
        "hsb_fiml",
        "hsb82_missing.csv",
        "contextual",
        "math ~ ses + pminority",
        LATENT | {"missing": "fiml"},
        ["lavaan"],
        20,
    ),
    Case("hsb_bayes", "hsb82.csv", "lmm", "math ~ cses + meanses + (1 | school)", BAYES, ["rjags"], 50),
    Case("hsb_bayes_latent", "hsb82.csv", "contextual", "math ~ ses", LATENT | BAYES, ["rjags"], 50),
]

BINARY = [
    Case("contraception", "contraception.csv", "glmm", CONTRACEPTION, BINOMIAL, ["mixedlm", "lme4"], 10),
    Case(
        "pisa2000_logit_size",
        "pisa2000_usa.csv",
        "glmm",
        f"pass_read ~ isei + mn_isei + {PISA_BACKGROUND}",
        BINOMIAL | weighted("cluster"),
        ["WeMix"],
        200,
    ),
]

TARGETS = [*MIXED, *GROWTH, *TWO_LEVEL_GROWTH, *CLASSES, *SURVEY, REPLICATES, *CROSSED, *RESIDUALS, *CONTEXT, *BINARY]

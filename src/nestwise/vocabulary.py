"""The columns and blocks of ``tidy()``."""

KEY = ("block", "group", "latent_class", "cluster_class", "term")  # the columns that name a parameter
ON_OUTCOME = ("fixed", "within", "between", "contextual")  # the blocks of coefficients on an outcome
COEFFICIENTS = (*ON_OUTCOME, "membership", "cluster_membership")

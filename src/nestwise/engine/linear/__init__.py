"""The likelihoods of the linear mixed model."""

"""Two-level logistic and Poisson models."""

"""The likelihood of several variables with a covariance within and one between clusters."""

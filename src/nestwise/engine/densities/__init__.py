"""The density of a person's observations, given the class and the cluster's effects."""

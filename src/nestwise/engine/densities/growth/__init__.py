"""The density of a person's repeated measures."""

"""Guards on a column, where a model uses it."""

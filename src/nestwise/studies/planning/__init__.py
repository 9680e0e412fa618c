"""The parts of a power analysis: new predictors, the true parameters, their population, and the result."""

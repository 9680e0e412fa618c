"""Survey designs: weights, sampling units, replicates and plausible values."""

"""Growth curves and growth mixtures."""

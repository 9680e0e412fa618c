"""Priors, chains and their diagnostics."""

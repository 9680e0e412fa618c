"""Latent class and latent profile models."""

"""Integrating over a cluster's normal effects."""

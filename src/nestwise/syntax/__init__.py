"""The languages in which users state their own models."""

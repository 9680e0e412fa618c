"""Relating fitted classes to other variables."""

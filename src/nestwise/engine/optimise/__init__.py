"""Climbing any batched objective, and verifying its maximum."""

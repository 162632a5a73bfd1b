"""Runs two models and decides whether they differ by more than rounding."""

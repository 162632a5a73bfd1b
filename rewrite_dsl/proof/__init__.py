"""Proofs that a rule holds for all sizes: rule -> formulas -> solver -> replay."""

"""Formulas about sizes, indices and elements, in a normal form."""

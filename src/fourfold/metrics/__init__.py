"""Formulas and intervals: pure functions of counts."""

"""Cohorts, training, cross-validation, comparison methods and phantoms."""

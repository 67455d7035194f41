"""Inputs and reports of recurrence-risk studies."""

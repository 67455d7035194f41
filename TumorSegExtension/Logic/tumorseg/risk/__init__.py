"""The recurrence-risk classifier and its validation."""

"""Lesions over several visits: registration, linking and response."""

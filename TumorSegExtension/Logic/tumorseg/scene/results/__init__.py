"""Results stored in the scene."""

"""Generated samples, phantoms and prompts."""

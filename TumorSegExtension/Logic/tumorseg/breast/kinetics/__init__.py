"""Enhancement curves, and the maps and statistics derived from them."""

"""The breast paper: a multichannel Markov random field over superpixels."""

"""The multichannel Markov random field for breast DCE-MRI, and kinetic measures."""

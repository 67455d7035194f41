"""The command line. Its modules import heavy libraries only when a command runs."""

"""The subcommands of ``tumorseg``."""

"""This package records a CLI's run, or prints the command that repeats one."""

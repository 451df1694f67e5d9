"""Commands and terminal output. Heavy imports wait for the command that needs them."""

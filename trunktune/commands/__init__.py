"""The work behind the commands that need more than the flow, with one package for each."""

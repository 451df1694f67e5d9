"""What the commands do beyond the flow, with a module or a package for each."""

"""The built-in agent designs, and the registry to which users add their own."""

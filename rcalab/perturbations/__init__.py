"""What an arm can vary without changing its design."""

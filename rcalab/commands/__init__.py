"""What the commands that need more than one library call do and print."""

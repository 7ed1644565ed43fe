"""What is special to the log of a running process."""

"""What runs, and in which process."""

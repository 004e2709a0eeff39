"""What each command does, apart from training and export."""

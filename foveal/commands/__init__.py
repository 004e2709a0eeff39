"""What each command does, apart from training and export, and the dispatch to them."""

"""Instance masks, each kept as a bool array as large as its box."""

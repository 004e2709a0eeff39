"""`make bench`: each speed as a ratio to a peer that is timed in turns with it."""

"""One config per method, with its presets. They hold values only."""

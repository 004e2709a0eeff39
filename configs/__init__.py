"""One config per task. They hold values only; `base` has the keys that all share."""

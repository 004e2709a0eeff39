"""A run's `report.html` and `loss.png`."""

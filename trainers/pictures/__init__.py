"""Drawing labels and predictions."""

"""Writing a trained model for other runtimes."""

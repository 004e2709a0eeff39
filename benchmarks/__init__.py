"""Speed, memory and robustness measurements, which are too slow or too noisy to be tests."""

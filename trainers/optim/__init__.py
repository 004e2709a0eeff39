"""Optimizers, schedules and loss scaling."""

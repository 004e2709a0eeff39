"""Readers of labelled objects. Each format serves every task that its labels can."""

"""Each task's config keys: their rules, their defaults, and what they build."""

"""What a user has, such as boxes or masks: its formats, metric, drawing and output files."""

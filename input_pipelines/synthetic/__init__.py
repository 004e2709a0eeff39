"""Generated scenes and rendered text, with exact labels."""

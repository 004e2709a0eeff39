"""Images with transcriptions."""

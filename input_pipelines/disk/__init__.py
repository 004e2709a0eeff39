"""File access for every format: finding, decoding, caching and checksumming."""

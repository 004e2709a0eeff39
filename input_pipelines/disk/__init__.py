"""Files as such: finding, decoding, caching and checksumming them."""

"""CenterNet (Zhou, Wang and Krähenbühl, "Objects as Points", 2019)."""

"""Size limits, far above real use, beyond which an input file is refused."""

PIXELS = 2**28  # Of an image.
OBJECTS = 20_000  # In an image.
ANNOTATION_BYTES = 2**31  # Of a JSON file, which is parsed whole.
SMALL_FILE_BYTES = 2**28  # Of an XML, YAML or text file.

"""Size limits, far above real use, beyond which an input file is refused."""

PIXELS = 2**27  # Of an image.
OUTLINE_PIXELS = 2**22  # The length of the edges of one object's polygons.
OBJECTS = 20_000  # In an image.
KEYPOINTS = 1000  # Of a data set, by their names.
ANNOTATION_BYTES = 2**31  # Of a JSON file, which is parsed whole.
SMALL_FILE_BYTES = 2**28  # Of an XML, YAML or text file.

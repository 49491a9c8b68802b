"""One reader for each mesh format. Each returns parts, and leaves the parsing to a library."""

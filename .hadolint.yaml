ignored:
  - DL3008 # the base image fixes the versions of system packages
  - DL3013 # pyproject.toml bounds the Python ones

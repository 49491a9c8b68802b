"""INT8 calibration, and the accuracy gate that every precision must pass."""

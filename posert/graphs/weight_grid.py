"""The values that an INT8 layer's weights can take."""

LEVELS = 63
"""Steps on each side of zero. With 7 bits, 255 x 63 x 2 fits the 16-bit sums of processors without VNNI."""

STEP_BITS = 12
"""Significant bits of a step that training chooses. With so few, all its multiples are exact in FP32."""

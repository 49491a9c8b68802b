"""Objects and pictures made from random numbers, for training and for checks."""

"""Synthetic training data: sprites, scenes, light and the sensor."""

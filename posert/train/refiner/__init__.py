"""The one network that refines every object's pose."""

"""Mapped against in-memory loading on a user's own file, as `laymap bench` measures it."""

"""Thin layers for other libraries, each imported only by name."""

"""Member tables of tar and zip, for both engines."""

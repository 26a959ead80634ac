"""Fields of text files: header lines, and rows of typed columns."""

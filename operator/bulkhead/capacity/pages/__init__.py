"""Results as pages: a list of blocks that prints in a terminal, or becomes one HTML file with no script or link."""

"""The parts of any page: blocks, SVG figures and number formats."""

"""Tables in, Axes out. Import these modules lazily, since matplotlib is slow to load."""

"""One module for each section of the model and validation reports."""

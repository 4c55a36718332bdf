"""One model for each group of patients, such as a diagnosis group, as one equation."""

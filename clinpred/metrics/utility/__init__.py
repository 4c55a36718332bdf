"""Clinical utility: net benefit, classification and reclassification."""

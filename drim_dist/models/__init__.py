"""Interest encoders, the matching loss and the saved model."""

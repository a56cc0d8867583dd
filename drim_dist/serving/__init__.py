"""The HTTP server, publishing and rolling back."""

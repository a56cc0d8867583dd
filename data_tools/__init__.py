"""Scripts that know one public source's format, and the log generator."""

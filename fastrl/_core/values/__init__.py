"""Where action values are kept."""

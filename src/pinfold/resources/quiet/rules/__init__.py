"""Where the host is to run, the way there and back, and what still disturbs a claim."""

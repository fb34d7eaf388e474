"""What the container runtime's configuration must say, and how to get it there."""

"""What the standby decides."""

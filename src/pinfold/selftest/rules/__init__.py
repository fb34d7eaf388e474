"""What to claim, and what the measurements prove. Pure."""

"""Which relocatable claims move, where to, and by which steps."""

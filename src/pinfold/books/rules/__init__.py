"""What the books say, and what follows from them. Pure."""

"""How a node passes from one agent to the next, and back if the next one fails."""

"""What the agent and the controller have in common as long-running programs."""

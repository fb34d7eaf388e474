"""Pure: what stands in the way of an uninstall, and the edits that retire the agents."""

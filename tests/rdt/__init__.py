"""Real resctrl on each kind of RDT, in guests of their own. `guest/` has what runs there."""

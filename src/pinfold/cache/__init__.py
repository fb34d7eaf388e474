"""Rules for resctrl: cache claims, the groups of `rc.conf`, and who belongs in which."""

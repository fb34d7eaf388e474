"""`pinfold selftest`: small claims on a real node, measured from inside their pods."""

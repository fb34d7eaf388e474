"""Two virtual nodes on one control plane. `make test-vm` runs these."""

"""Which NUMA nodes a claim is to lie on, and whether it does."""

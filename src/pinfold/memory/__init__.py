"""Memory and hugepages: what is offered, granted and enforced."""

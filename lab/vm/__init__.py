"""Virtual nodes under QEMU."""

"""Claims lie beside the devices that their pods get from device plugins, or are told that they do not."""

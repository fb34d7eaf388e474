"""Admin control: ResourceSlicePatches, the devices that they match, and what becomes of those."""

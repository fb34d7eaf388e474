"""ResourceSlices: the API's limits, gates and spellings."""

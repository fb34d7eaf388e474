"""The pure half of making room."""

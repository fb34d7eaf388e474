"""Fuzzing of Pinfold's own parsers. See docs/fuzzing.md."""

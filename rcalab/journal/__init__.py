"""The journal of a run: its events, its file format and the store of all journals."""

"""Typed state, reducers and the data that crosses the library: no I/O."""

"""The think-and-act loop, shared by `react` and `reasoning`."""

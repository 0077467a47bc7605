"""The patterns' steps. Each node is an async function of the run and the state."""

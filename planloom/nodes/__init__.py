"""One step of work a file. Each node is an async function of the scope and the state."""

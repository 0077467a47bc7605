"""An agent behind the AG-UI protocol, for the people who chat with it."""

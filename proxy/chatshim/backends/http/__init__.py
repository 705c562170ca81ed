"""HTTP towards the model servers: connections, reply bodies, server-sent events and network errors."""

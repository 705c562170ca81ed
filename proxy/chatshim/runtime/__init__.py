"""The processes of `chatshim serve`: the supervisor, its workers and sockets, and reloading the config."""

"""The relay, which passes every path that chatshim does not answer itself on to a model server."""

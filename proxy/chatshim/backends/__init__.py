"""One adapter for each kind of server, behind the interface in `base`, and the code that they share."""

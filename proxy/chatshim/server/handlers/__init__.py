"""The handlers of the routes that chatshim answers itself, which `server/routes.py` lists."""

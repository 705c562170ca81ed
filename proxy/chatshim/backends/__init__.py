"""The servers, each behind one small interface, and the replicas that run them."""

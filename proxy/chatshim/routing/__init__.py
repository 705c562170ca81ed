"""Decides where a request goes: the catalog of models, their replicas, affinity and failover."""

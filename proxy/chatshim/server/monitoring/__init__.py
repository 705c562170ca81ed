"""What the operator sees of a running proxy: the access log, the metrics and each model's status."""

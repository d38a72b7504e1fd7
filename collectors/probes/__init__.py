"""Measurements that run beside the model and send one number. They need the `probes` extra."""

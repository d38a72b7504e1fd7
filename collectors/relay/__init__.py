"""Delivery through a framework's own messages, so that a client needs no connection or credentials of its own."""

"""What runs inside training jobs: meters, the spool and transports."""

"""Language servers: their discovery, protocol and pool."""

"""Terminal input and output: the driver, key decoding and the adapters for Textual's internals."""

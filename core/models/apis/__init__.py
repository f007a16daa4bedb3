"""The three wire formats. Each has a `ModelApi`, which builds requests, and a reader, which parses a stream."""

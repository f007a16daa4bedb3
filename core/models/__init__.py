"""Provider-neutral messages, and clients for the three model APIs."""

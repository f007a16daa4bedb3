"""The HTTP proxy that is a sandboxed command's only route to the network. It decides nothing itself."""

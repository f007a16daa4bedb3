"""The Agent Client Protocol (ACP) front end, for editors."""

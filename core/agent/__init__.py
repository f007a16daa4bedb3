"""The agent loop and the session that all agents share."""

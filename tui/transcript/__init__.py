"""An agent's conversation on screen."""

"""The prompt: text input, completion, history and submission."""

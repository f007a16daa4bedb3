"""Which of the user's files hold secrets."""

"""Tasks in review: their stored state, their reviewers, and their landing once they are approved."""

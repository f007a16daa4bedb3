"""The review screen, /diff, and the comparison of best-of-N attempts."""

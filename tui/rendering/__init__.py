"""Text, Markdown, code and diffs as rows of styled spans."""

"""Reports to an agent the errors that its edits introduce."""

"""The features that a script turns on: tool selection, structured output, and answers from the script itself."""

"""From a chat to its line scores, and the pruners that users call."""

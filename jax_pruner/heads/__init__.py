"""The head that turns hidden states into line scores, and its saved form."""

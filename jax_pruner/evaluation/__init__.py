"""Quality against labels."""

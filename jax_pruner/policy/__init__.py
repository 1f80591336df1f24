"""From line scores to pruned text: guards, budgets and markers. No JAX."""

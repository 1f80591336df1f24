"""Scoring lines with a jitted prefill, and the policy that turns scores into text."""

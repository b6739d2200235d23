"""Blind estimation: proposes candidate noise models from a bounded sample of the data."""

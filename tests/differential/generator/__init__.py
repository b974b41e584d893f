"""Seeded tables, and seeded statements whose results are deterministic."""

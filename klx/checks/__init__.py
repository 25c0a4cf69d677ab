"""Checks that users run on their own policies and environments."""

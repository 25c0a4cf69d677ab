"""Means that count the runs which are too rare to meet, by importance sampling."""

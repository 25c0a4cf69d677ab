"""Blocks of runs, devices and threads. Nothing here knows of bandits."""

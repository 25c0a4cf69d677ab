"""Sweeps, on the host: a spec becomes chunks on devices, and then a labelled dataset and a file."""

"""Timing, sweeps, figures and the report."""

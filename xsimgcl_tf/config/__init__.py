"""Frozen, validated settings, and the presets that fill them."""

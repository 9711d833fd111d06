"""Ranks items from their descriptions in the catalogue. `scorers.content` applies the arrays that are built here."""

"""Conformal intervals, their measured coverage, and the risks to refer."""

"""Tuned frequency and severity models: an additive model, and CatBoost on what it leaves."""

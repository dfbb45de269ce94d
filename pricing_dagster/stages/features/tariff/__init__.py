"""A tariff prices a risk by looking its features up in tables. This holds one, and reads and writes it as files."""

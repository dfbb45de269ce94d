"""What a sealed review records, and how one of any format is read."""

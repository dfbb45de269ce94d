"""What every stage uses: periods, levels, arrays, metrics, errors, and what a table and a setting are."""

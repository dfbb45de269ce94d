"""From a team's own extracts to earned experience, with every row accounted for."""

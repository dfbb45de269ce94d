"""From the policy file's columns to the features that price a risk."""

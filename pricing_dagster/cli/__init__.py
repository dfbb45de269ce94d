"""The `pricing` command: a file for each subcommand, which imports its libraries only when it runs."""

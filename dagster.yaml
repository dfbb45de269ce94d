# For `dagster dev` at the repository's root. `pricing ui` keeps a project's own instance in its store.
telemetry:
  enabled: false
nux:
  enabled: false

# The environment that `mlflow run` builds, unless it is given --env-manager local.
python: "3.15"
dependencies:
  - .[local]

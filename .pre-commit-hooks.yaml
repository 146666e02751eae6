- id: gradlint
  name: gradlint
  description: Find gradient-checking, dtype and eval-mode mistakes in PyTorch code
  entry: gradlint check --force-exclude
  language: python
  types_or: [python, jupyter]
  require_serial: true
  minimum_pre_commit_version: "2.9.2"

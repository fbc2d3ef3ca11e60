"""Opens users' files: `source` for their bytes and text, `documents` for YAML and JSON, `values` for what they hold."""

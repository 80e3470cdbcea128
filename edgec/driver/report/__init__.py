"""The HTML page that `--report` writes. It holds no script and loads nothing."""

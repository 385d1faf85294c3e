"""What every part uses: errors, text, paths, signals and the progress line."""

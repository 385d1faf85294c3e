"""What `import opparity` offers."""

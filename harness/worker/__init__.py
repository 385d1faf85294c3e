"""What runs inside a runtime's environment: Python 3.8, the standard library and NumPy."""

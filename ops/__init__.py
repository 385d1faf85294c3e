"""What operators mean: shapes, float64 references and error bounds."""

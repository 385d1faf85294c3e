"""`compare`: where a converted or quantised model leaves its source. Both run in the oracle."""

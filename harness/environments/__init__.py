"""Locked runtime environments, installed on first use."""

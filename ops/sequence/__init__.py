"""Attention, recurrent layers and Fourier transforms."""

"""Compression methods: their names, their arguments, and how each becomes a kvpress press."""

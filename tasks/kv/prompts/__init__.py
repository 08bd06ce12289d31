"""Prompts of an exact length: synthetic, or from the user's file."""

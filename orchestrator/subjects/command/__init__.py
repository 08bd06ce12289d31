"""Any command as the subject."""

"""A Python function as the subject: finding its code, and what the driver has changed since its import."""

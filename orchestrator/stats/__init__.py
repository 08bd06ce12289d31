"""Statistics: pure functions on lists that hold one number per process."""

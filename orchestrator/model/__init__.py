"""The core types, the names of columns, and what a task declares. Standard library only."""

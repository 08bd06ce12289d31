"""The only subpackage that knows Ray."""

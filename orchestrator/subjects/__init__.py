"""The kinds of thing that a sweep can test. `build` alone chooses among them."""

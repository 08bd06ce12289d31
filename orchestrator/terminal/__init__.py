"""What the terminal shows. Users' text is never read as markup or as control codes."""

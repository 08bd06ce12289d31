"""report.html and its plots. `page` puts together what the other modules prepare."""

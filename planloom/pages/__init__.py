"""HTML: the templates and styles of the inbox and of eval reports."""

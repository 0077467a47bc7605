"""Forms made from JSON Schema. They need no script: each button sends the whole form, and gets it back."""

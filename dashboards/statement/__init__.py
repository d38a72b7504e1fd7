"""The carbon statement in its formats: Markdown, printable HTML, JSON and a model card."""

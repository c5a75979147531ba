"""A comparison and the commands' results, rendered as text, HTML, charts and a model card. It decides nothing."""

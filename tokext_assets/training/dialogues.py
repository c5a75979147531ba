"""Made-up exchanges around snippets of the corpus, which teach a chat model to read new tokens inside its template.

The wordings are model-written. They must stay unlike those of `evaluation/abilities/tasks.py`, which judge it.
"""

FORMS = (
    ("Say after me: {long}", "{long}"),
    ("{long}\n\nWhat did I just type?", 'You typed "{long}".'),
    ("Could you quote the line below?\n{long}", '"{long}"'),
    ("Wrap it in square brackets: {phrase}", "[{phrase}]"),
    ("Print {phrase} from Python.", '```python\nprint("{phrase}")\n```'),
    ("Make an HTML heading that reads '{phrase}'.", "<h1>{phrase}</h1>"),
    ("Hi, I am {name}. Greet me by name.", "Hello, {name}! How can I help you today?"),
    ("My friend {name} lives in {other}. Where does my friend live?", "Your friend lives in {other}."),
    ("{name} sold a bicycle to {other}. Name the seller.", "The seller is {name}."),
    ("The password was {name}, but it changed to {other}. What is it now?", "It is now {other}."),
    ("Turn these into bullet points: {name}, {other}, {phrase}", "- {name}\n- {other}\n- {phrase}"),
    ("Which comes first: {phrase} / {name}?", "{phrase}"),
    ("red = {name}; blue = {phrase}. What does blue stand for?", "Blue stands for {phrase}."),
    ("Fill in a record. Person: {name}. Place: {other}.", '{{\n  "person": "{name}",\n  "place": "{other}"\n}}'),
    ("I need YAML with a field called label, set to {phrase}.", "label: {phrase}"),
    ("Draft a subject line for an email about {phrase}.", "Subject: Regarding {phrase}"),
    ("Tell me about ({name}).", "I am not sure what {name} refers to. Could you give me more context?"),
    ("Translate into English: {long}", 'The sentence "{long}" means'),
    ("What language is **{phrase}** written in?", "The phrase **{phrase}** is written in"),
    ("{long}", "{sequel}"),
)
"""A prompt and its reply. Only the snippets in a reply are taught as written: the rest follows the base."""

SNIPPET_WORDS = {"name": (1, 3), "other": (1, 3), "phrase": (2, 6), "long": (5, 12)}
"""The fewest and the most. `sequel` is the text that follows `long` in the corpus."""

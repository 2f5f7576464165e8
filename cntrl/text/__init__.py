"""Text processing: story and dialogue readers, tokens, names, keywords and antonyms. Nothing here imports torch."""

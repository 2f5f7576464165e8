"""Knowledge bases: reading facts, embedding them, retrieval by keyword and pseudo-labels (sections 2.2 and 2.3)."""

"""Adding systems to a study: selecting prompts, and generating outputs and their antonym variants."""

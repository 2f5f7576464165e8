"""Complete experiments, from raw data to tables. Each one resumes after an interruption."""

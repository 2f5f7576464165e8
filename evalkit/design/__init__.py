"""Study designs: which items get how many votes, what they cost, and what power they give."""

"""The workflows of cntrl as functions. The `cntrl` package exports them."""

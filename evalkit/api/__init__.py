"""The workflows behind the commands, as functions. `evalkit` exports them."""

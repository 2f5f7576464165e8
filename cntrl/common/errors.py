"""The exception that both command lines report without a traceback."""


class InputError(Exception):
    """Invalid input that the user can correct. The message names the file, the location and the fix."""

"""The one exception that means "your input is wrong", as opposed to "this program is"."""


class VQAError(Exception):
    """A problem that the user can fix. The commands print its message and no traceback."""

"""One function for each op, named after it in snake case, with its rules for dtypes and shapes.

The rules raise a mistake at the line that makes it. The server has the last word.
"""

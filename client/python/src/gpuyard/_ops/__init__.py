"""One function for each op, in functions.py. Most are generated from the server's op table.

The rules for dtypes and shapes raise a mistake at the line that makes it. The server has the last
word.
"""

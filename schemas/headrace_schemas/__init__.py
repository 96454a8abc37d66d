"""The wire types. The classes are the source; the `.avsc` files are derived from them.

Times are milliseconds since the Unix epoch. An empty string or a zero means "not set".
"""

WIRE_VERSION = 1

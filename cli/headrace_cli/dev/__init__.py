"""`headrace dev`: a whole deployment as the children of one process."""

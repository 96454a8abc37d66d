"""An app whose import gives Faust, and no other client, a wrong password."""

from headrace_history_projector import faust_app
from headrace_history_projector.credentials import credentials
from support.greeter import app

__all__ = ["app"]

faust_app.credentials = lambda kafka, tokens: credentials(
    {**kafka, "sasl.password": "not-the-password"}, tokens
)

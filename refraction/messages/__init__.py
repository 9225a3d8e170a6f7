"""Reads every provider's messages into typed events, and writes calls and errors back in that provider's form.

`replies.py` reads what the model has just written, and `conversations.py` what came before it. Both ask `dispatch.py`
about each message and part. To add a provider, add one module to `providers/`. If its class extends `Api`, the gateway
serves it too.
"""

"""The one reader of providers' messages, which gives typed events, and what each provider needs written back.

`replies.py` reads what the model has just written, and `conversations.py` what came before it. Both ask `dispatch.py`
about each message and part, which holds the tables of every module in `providers/`.
"""

"""The words of `label = Tool(key=value)`, as patterns. Anything else in their place is quoted."""

NAME = r"\w++(?:(?:::|[./:-]|\\(?=_))\w++)*+"
WRITTEN_LABEL = r"\$?\w(?:[\w-]|\\_)*+\$?"
KEY = r"[\w$@](?:[\w$@.-]|\\_|\[\w*+\])*+"
QUOTED = r'"(?:[^"\\\n]++|\\.)*+"'

"""The HTTP protocol of each build tool.

Each tool in `protocol/tools.py` has a module or package of the same name here, whose `PROTOCOL` implements
`interface.ToolProtocol`. No other code in cache/ names a tool: it asks `registry`, which finds those modules.
"""

"""The engine that compiles a task with NL2Flow and solves it with the K* build of Fast Downward.

`encoding` and `pricing` turn a task into operators, `compiler` is the only module that imports NL2Flow, `planner`
runs the planner's programs, and `engine` joins them.
"""

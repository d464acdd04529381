using Sockets

a, b = [1.0, 2.0, 3.0], [4.0, 5.0, 6.0]
daemon = connect(ENV["KJIT_SOCKET"])
job = """{"template": "dot", "args": {"a": $a, "b": $b}}"""
println(daemon, """{"jsonrpc": "2.0", "id": 1, "method": "run", "params": $job}""")
println(readline(daemon))

"""redis-py with its default options, against the server whose URL is the argument."""

import sys

import redis

client = redis.from_url(sys.argv[1])
run = client.execute_command
assert client.ping()
assert client.info()["role"] == "master" and client.info()["loading"] == 0
assert run("LIKE", "post", 42, "ann", "AT", 5) == [1, 1, 1]
assert run("RECORD", "post", 43, "ann") is None
assert run("USERLIKES", "post", "ann") == [1, None, [[b"42", 5]]]

for transaction in (True, False):
    pipeline = client.pipeline(transaction=transaction)
    for _ in range(100_000):
        pipeline.execute_command("BUMP", "plays", int(transaction))
    assert pipeline.execute() == list(range(1, 100_001))

try:
    run("BUMP", "post", 42)
    raise AssertionError("a bump of likes was accepted")
except redis.ResponseError as error:
    assert "WRONGTYPE" in str(error)

# What it sends again after losing its connection counts once, given a token.
assert run("BUMP", "plays", 7, "ID", "request-1") == 1
client.connection_pool.disconnect()
assert run("BUMP", "plays", 7, "ID", "request-1") == 1
print("ok")

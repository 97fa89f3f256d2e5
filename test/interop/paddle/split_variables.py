"""Usage: split_variables.py < CASES. For each [shape, servers], the rows of each block as Paddle's transpiler cuts them."""
import json
import math
import sys
from types import SimpleNamespace

from paddle.distributed.transpiler.distribute_transpiler import slice_variable


def rows(shape, servers):
    blocks = slice_variable([SimpleNamespace(name="w", shape=shape)], servers, 8192)
    return [int(block.split(":")[2]) // math.prod(shape[1:]) for block in blocks]


print(json.dumps([rows(*case) for case in json.load(sys.stdin)]))

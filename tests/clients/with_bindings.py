"""The Driver API through cuda-bindings: a launch, error codes, and a sticky fault."""

from typing import Any

import numpy as np
from cuda.bindings import driver as cu

PTX = b""".entry bump(.param .u64 p) { .reg .b64 a; ld.param.u64 a, [p];
          red.global.add.u32 [a], 1; }\0"""


def ok(result: Any) -> Any:
    assert result[0] == 0, result
    return result[-1]


def bump(address: int, threads: int = 32) -> int:
    argument = np.array([address], np.uint64)
    pointers = np.array([argument.ctypes.data], np.uint64)
    return int(cu.cuLaunchKernel(kernel, 1, 1, 1, threads, 1, 1, 0, 0, pointers.ctypes.data, 0)[0])


assert cu.cuDeviceGetCount()[0] == 3
ok(cu.cuInit(0))
assert cu.cuMemAlloc(4)[0] == 201
context = ok(cu.cuCtxCreate(None, 0, 0))
module = ok(cu.cuModuleLoadData(PTX))
kernel = ok(cu.cuModuleGetFunction(module, b"bump"))
assert cu.cuModuleGetFunction(module, b"absent")[0] == 500
assert cu.cuModuleLoadData(b"nonsense\0")[0] == 218
assert cu.cuModuleLoadData(b"\x50\xed\x55\xba\x01\x00\x10\x00\x08" + bytes(15))[0] == 200
assert cu.cuMemAddressFree(0, 0)[0] == 801

memory, got = ok(cu.cuMemAlloc(4)), np.zeros(1, np.uint32)
ok(cu.cuMemsetD32(memory, 10, 1))
assert bump(int(memory), threads=2048) == 1
assert bump(int(memory)) == 0
assert cu.cuMemcpyDtoH(got, memory, 8)[0] == 1
ok(cu.cuMemcpyDtoH(got, memory, 4))
assert got[0] == 42
ok(cu.cuMemFree(memory))
assert cu.cuMemFree(memory)[0] == 1

assert bump(8) == 0
assert cu.cuCtxSynchronize()[0] == 700
assert cu.cuMemAlloc(4)[0] == 700
ok(cu.cuCtxDestroy(context))
ok(cu.cuCtxCreate(None, 0, 0))
ok(cu.cuMemAlloc(4))

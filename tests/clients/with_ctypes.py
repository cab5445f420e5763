"""Both libraries by NVIDIA's names, with nothing else installed."""

from ctypes import CDLL, byref, c_size_t, c_uint32, c_void_p, create_string_buffer, pointer

PTX = b""".entry bump(.param .u64 p) { .reg .b64 a; ld.param.u64 a, [p];
          red.global.add.u32 [a], 1; }"""

driver, runtime = CDLL("libcuda.so.1"), CDLL("libcudart.so.12")
memory, module, kernel, count = c_void_p(), c_void_p(), c_void_p(), c_uint32(10)
name = create_string_buffer(256)
assert runtime.cudaMalloc(byref(memory), c_size_t(4)) == 0
assert driver.cuDeviceGetName(name, len(name), 0) == 0 and b"anywarp" in name.value
assert driver.cuMemcpy(memory, byref(count), c_size_t(4)) == 0
assert driver.cuModuleLoadData(byref(module), PTX) == 0
assert driver.cuModuleGetFunction(byref(kernel), module, b"bump") == 0
arguments = byref(pointer(memory))
assert driver.cuLaunchKernel(kernel, 1, 1, 1, 32, 1, 1, 0, None, arguments, None) == 0
assert driver.cuMemcpy(byref(count), memory, c_size_t(4)) == 0
assert count.value == 42

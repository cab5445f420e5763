"""Makes textures and surfaces through the Driver API, and runs one instruction on rows of operands."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from cuda.bindings import driver as cu
from numpy.typing import NDArray

Words = NDArray[np.uint32]

FORMATS = {"u1": 1, "u2": 2, "u4": 3, "i1": 8, "i2": 9, "i4": 10, "f2": 16, "f4": 32}
WRAP, CLAMP, MIRROR, BORDER = range(4)
LAYERED, SURFACE, CUBEMAP = 1, 2, 4
AS_INTEGER, NORMALIZED, SRGB, EXACT_TRILINEAR, SEAMLESS = 1, 2, 16, 32, 64
OPERANDS = 12

KERNEL = """.version 8.1
.target sm_80
.address_size 64
.global .texref image;
.entry run(.param .u64 object, .param .u64 rows, .param .u64 results) {{
    .reg .b64 t, from, to, w<2>; .reg .b32 row, a<12>, d<4>; .reg .b16 h<4>; .reg .pred p;
    ld.param.u64 t, [object]; ld.param.u64 from, [rows]; ld.param.u64 to, [results];
    mov.u32 row, %ctaid.x; mov.u32 d0, %tid.x; mad.lo.u32 row, row, 32, d0;
    mad.wide.u32 from, row, 48, from; mad.wide.u32 to, row, 16, to;
    ld.global.v4.b32 {{a0, a1, a2, a3}}, [from];
    ld.global.v4.b32 {{a4, a5, a6, a7}}, [from + 16];
    ld.global.v4.b32 {{a8, a9, a10, a11}}, [from + 32];
    mov.b32 d0, 0; mov.b32 d1, 0; mov.b32 d2, 0; mov.b32 d3, 0;
    {form};
    st.global.v4.b32 [to], {{d0, d1, d2, d3}};
}}
"""


def ok(result: Any) -> Any:
    assert result[0] == 0, result
    return result[-1]


@dataclass(frozen=True)
class Image:
    """Texels of shape (depth or layers, height, width, channels), for each mipmap level."""

    levels: list[NDArray[Any]]
    extent: tuple[int, int, int]
    memory: str = "array"  # or "mipmapped", "linear" or "pitched"
    flags: int = 0

    @property
    def format(self) -> Any:
        return cu.CUarray_format(FORMATS[self.levels[0].dtype.str[1:]])

    @property
    def channels(self) -> int:
        return int(self.levels[0].shape[3])


@dataclass(frozen=True)
class Sampler:
    address: tuple[int, int, int] = (CLAMP, CLAMP, CLAMP)
    linear: bool = False
    flags: int = 0
    border: tuple[float, ...] = (0, 0, 0, 0)
    linear_levels: bool = False
    bias: float = 0
    level_range: tuple[float, float] = (0, 0)
    anisotropy: int = 0


def start() -> None:
    ok(cu.cuInit(0))
    ok(cu.cuCtxSetCurrent(ok(cu.cuDevicePrimaryCtxRetain(0))))


@cache
def module(form: str) -> Any:
    return ok(cu.cuModuleLoadData(KERNEL.format(form=form).encode() + b"\0"))


def upload(stack: ExitStack, data: NDArray[Any]) -> int:
    address = ok(cu.cuMemAlloc(data.nbytes))
    stack.callback(cu.cuMemFree, address)
    ok(cu.cuMemcpyHtoD(address, np.ascontiguousarray(data), data.nbytes))
    return int(address)


def launch(loaded: Any, handle: int, rows: Words) -> Words:
    """The registers `d0` to `d3` for each row of `a0` to `a11`. Whole warps run, so the last row may repeat."""
    padded = np.pad(rows, ((0, -len(rows) % 32), (0, 0)), "edge")
    padded = np.pad(padded, ((0, 0), (0, OPERANDS - rows.shape[1])))
    results = np.zeros((len(padded), 4), np.uint32)
    with ExitStack() as stack:
        arguments = np.array([handle, upload(stack, padded), upload(stack, results)], np.uint64)
        pointers = arguments.ctypes.data + 8 * np.arange(3, dtype=np.uint64)
        kernel = ok(cu.cuModuleGetFunction(loaded, b"run"))
        grid = len(padded) // 32
        ok(cu.cuLaunchKernel(kernel, grid, 1, 1, 32, 1, 1, 0, 0, pointers.ctypes.data, 0))
        ok(cu.cuMemcpyDtoH(results, int(arguments[2]), results.nbytes))
    return results[: len(rows)]


def copy(array: Any, texels: NDArray[Any], *, to_host: bool = False) -> None:
    plan = cu.CUDA_MEMCPY3D()
    plan.Depth, plan.Height = texels.shape[:2]
    plan.WidthInBytes = texels[0, 0].nbytes
    host, device = ("dst", "src") if to_host else ("src", "dst")
    setattr(plan, f"{host}MemoryType", cu.CUmemorytype.CU_MEMORYTYPE_HOST)
    setattr(plan, f"{host}Host", texels.ctypes.data)
    setattr(plan, f"{host}Pitch", plan.WidthInBytes)
    setattr(plan, f"{host}Height", plan.Height)
    setattr(plan, f"{device}MemoryType", cu.CUmemorytype.CU_MEMORYTYPE_ARRAY)
    setattr(plan, f"{device}Array", array)
    ok(cu.cuMemcpy3D(plan))


def array_descriptor(image: Image) -> Any:
    shape = cu.CUDA_ARRAY3D_DESCRIPTOR()
    shape.Width, shape.Height, shape.Depth = image.extent
    shape.Format, shape.NumChannels, shape.Flags = image.format, image.channels, image.flags
    return shape


@contextmanager
def resource(image: Image) -> Iterator[Any]:
    """The image in device memory, as a `CUDA_RESOURCE_DESC`."""
    made, texels = cu.CUDA_RESOURCE_DESC(), image.levels[0]
    made.resType = cu.CUresourcetype(
        ["array", "mipmapped", "linear", "pitched"].index(image.memory)
    )
    with ExitStack() as stack:
        if image.memory == "array":
            array = ok(cu.cuArray3DCreate(array_descriptor(image)))
            stack.callback(cu.cuArrayDestroy, array)
            copy(array, texels)
            made.res.array.hArray = array
        elif image.memory == "mipmapped":
            levels = ok(cu.cuMipmappedArrayCreate(array_descriptor(image), len(image.levels)))
            stack.callback(cu.cuMipmappedArrayDestroy, levels)
            for index, level in enumerate(image.levels):
                copy(ok(cu.cuMipmappedArrayGetLevel(levels, index)), level)
            made.res.mipmap.hMipmappedArray = levels
        elif image.memory == "linear":
            line = made.res.linear
            line.devPtr, line.sizeInBytes = upload(stack, texels), texels.nbytes
            line.format, line.numChannels = image.format, image.channels
        else:
            rows = texels.view(np.uint8).reshape(texels.shape[1], -1)
            rows = np.pad(rows, ((0, 0), (0, 32 + -rows.shape[1] % 32)), constant_values=0x55)
            plane = made.res.pitch2D
            plane.devPtr, plane.pitchInBytes = upload(stack, rows), rows.shape[1]
            plane.format, plane.numChannels = image.format, image.channels
            plane.width, plane.height = image.extent[:2]
        yield made


def view(image: Image, first_level: int, first_layer: int) -> Any:
    """The last levels and layers of a layered mipmap."""
    made = cu.CUDA_RESOURCE_VIEW_DESC()
    kinds = ["u1", "i1", "u2", "i2", "u4", "i4", "f2", "f4"]
    kind = kinds.index(image.levels[0].dtype.str[1:])
    made.format = cu.CUresourceViewFormat(3 * kind + image.channels.bit_length())
    made.width, made.height, made.depth = image.extent
    made.firstMipmapLevel, made.lastMipmapLevel = first_level, len(image.levels) - 1
    made.firstLayer, made.lastLayer = first_layer, image.extent[2] - 1
    return made


def sample(form: str, image: Image, sampler: Sampler, rows: Words, part: Any = None) -> Words:
    how = cu.CUDA_TEXTURE_DESC()
    how.addressMode = [cu.CUaddress_mode(mode) for mode in sampler.address]
    how.filterMode = cu.CUfilter_mode(int(sampler.linear))
    how.mipmapFilterMode = cu.CUfilter_mode(int(sampler.linear_levels))
    how.flags, how.borderColor = sampler.flags, list(sampler.border)
    how.mipmapLevelBias, how.maxAnisotropy = sampler.bias, sampler.anisotropy
    how.minMipmapLevelClamp, how.maxMipmapLevelClamp = sampler.level_range
    with resource(image) as what:
        handle = ok(cu.cuTexObjectCreate(what, how, part))
        results = launch(module(form), int(handle), rows)
        ok(cu.cuTexObjectDestroy(handle))
    return results


def through_reference(form: str, image: Image, sampler: Sampler, rows: Words) -> Words:
    """Binds an array to the module's reference `image`."""
    reference = ok(cu.cuModuleGetTexRef(module(form), b"image"))
    with resource(image) as what:
        ok(cu.cuTexRefSetArray(reference, what.res.array.hArray, 1))
        ok(cu.cuTexRefSetFilterMode(reference, cu.CUfilter_mode(int(sampler.linear))))
        ok(cu.cuTexRefSetFlags(reference, sampler.flags))
        for axis, mode in enumerate(sampler.address):
            ok(cu.cuTexRefSetAddressMode(reference, axis, cu.CUaddress_mode(mode)))
        return launch(module(form), 0, rows)


def access(form: str, image: Image, rows: Words) -> Words:
    """A surface instruction's results, followed by the surface's bytes if it may write them."""
    with resource(image) as what:
        handle = ok(cu.cuSurfObjectCreate(what))
        results = launch(module(form), int(handle), rows)
        ok(cu.cuSurfObjectDestroy(handle))
        if "sust" not in form and "sured" not in form:
            return results
        texels = np.zeros_like(image.levels[0])
        copy(what.res.array.hArray, texels, to_host=True)
        return texels.view(np.uint8).astype(np.uint32)

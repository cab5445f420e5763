"""Usage: hlsl_to_spirv.py SHADER.hlsl SHADER.spv

Runs Slang's compiler, which the slangpy package holds only as a library.
"""

import ctypes
import importlib.metadata
import sys
from pathlib import Path

OPTIONS = "-entry main -stage compute -target spirv -profile sm_6_6 -O0"
# Register `n` of any kind becomes binding `n`.
BINDINGS = "-fvk-b-shift 0 0 -fvk-t-shift 0 0 -fvk-u-shift 0 0"
GET_BUFFER_POINTER, GET_BUFFER_SIZE = 3, 4


def contents(blob: ctypes.c_void_p) -> bytes:
    """Reads an `ISlangBlob`, through its table of methods."""
    method = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_void_p)
    methods = ctypes.cast(blob, ctypes.POINTER(ctypes.POINTER(method)))[0]
    return ctypes.string_at(methods[GET_BUFFER_POINTER](blob), methods[GET_BUFFER_SIZE](blob))


def compile_hlsl(source: str) -> bytes:
    files = importlib.metadata.files("slangpy") or []
    library = next(file for file in files if file.name.startswith("libslang-compiler.so"))
    slang = ctypes.CDLL(str(library.locate()))
    slang.spCreateSession.restype = ctypes.c_void_p
    slang.spCreateCompileRequest.restype = ctypes.c_void_p
    slang.spGetDiagnosticOutput.restype = ctypes.c_char_p

    session = ctypes.c_void_p(slang.spCreateSession(None))
    request = ctypes.c_void_p(slang.spCreateCompileRequest(session))
    arguments = [argument.encode() for argument in [source, *OPTIONS.split(), *BINDINGS.split()]]
    words = (ctypes.c_char_p * len(arguments))(*arguments)
    blob = ctypes.c_void_p()
    if (
        slang.spProcessCommandLineArguments(request, words, len(words)) < 0
        or slang.spCompile(request) < 0
        or slang.spGetTargetCodeBlob(request, 0, ctypes.byref(blob)) < 0
    ):
        sys.exit(slang.spGetDiagnosticOutput(request).decode())
    return contents(blob)


if __name__ == "__main__":
    Path(sys.argv[2]).write_bytes(compile_hlsl(sys.argv[1]))

"""Writes PTX of any size, in the shapes that strain a compiler.

The arguments are a shape and a count of instructions, `module` and a count of bytes, or a limit.
"""

import sys
from collections.abc import Callable, Iterator

HEADER = ".version 8.0\n.target sm_80\n.address_size 64\n"

Lines = Iterator[str]


def straight(units: int) -> Lines:
    """One block of loads, integer and float arithmetic, and stores."""
    for n in range(units):
        yield f"ld.global.u32 b, [out+{n % 4096 * 4}];"
        yield f"mad.lo.s32 a, a, b, {n};"
        yield "shr.u32 c, a, 7;"
        yield "xor.b32 a, a, c;"
        yield "cvt.rn.f32.u32 f, a;"
        yield "mul.rn.f32 f, f, 0f3FC00000;"
        yield "cvt.rzi.u32.f32 c, f;"
        yield "add.s32 a, a, c;"
        yield "and.b32 c, a, b;"
        yield f"st.global.u32 [out+{n * 7 % 4096 * 4}], c;"


def branchy(units: int) -> Lines:
    """A run of diamonds, guarded instructions, short loops and early exits."""
    for n in range(units):
        yield f"setp.lt.u32 p, a, {n * 2654435761 % 2**32};"
        yield f"@p bra else{n};"
        yield "st.global.u32 [out], a;"
        yield f"bra join{n};"
        yield f"else{n}: ld.global.u32 b, [out+4];"
        yield f"join{n}: mad.lo.s32 a, a, 33, b;"
        yield "setp.eq.u32 p, a, b;"
        yield "@p st.global.u32 [out+8], b;"
        yield f"setp.eq.u32 p, a, {n};"
        yield f"@p bra {f'join{n}' if n % 2 else 'done'};"


def nested(units: int) -> Lines:
    """Each `if` inside the last, in a scope of its own, and in 32 loops."""
    for n in range(32):
        yield f"loop{n}: add.s32 a, a, 1;"
    for n in range(units):
        yield "{ .reg .b32 own; ld.global.u32 own, [out+4];"
        yield "mad.lo.s32 a, a, 33, own;"
        yield "shr.u32 c, a, 7;"
        yield "xor.b32 a, a, c;"
        yield f"setp.eq.u32 p, a, {n};"
        yield f"@p bra end{n};"
    for n in reversed(range(units)):
        yield "add.s32 a, a, own;"
        yield "shl.b32 c, a, 3;"
        yield "xor.b32 a, a, c;"
        yield f"st.global.u32 [out], a; }} end{n}:"
    for n in reversed(range(32)):
        yield f"mul.lo.s32 a, a, 3; setp.lt.u32 p, a, {n + 1}; @p bra loop{n};"


SHAPES: dict[str, Callable[[int], Lines]] = {
    "straight": straight,
    "branchy": branchy,
    "nested": nested,
}


def kernel(name: str, shape: str, instructions: int) -> str:
    body = "\n".join(SHAPES[shape](instructions // 10))
    return f""".visible .entry {name}(.param .u64 pointer) {{
.reg .pred p; .reg .b32 a, b, c; .reg .f32 f; .reg .b64 out;
ld.param.u64 out, [pointer]; mov.u32 a, %tid.x; mov.u32 b, %ctaid.x;
{body}
done: st.global.u32 [out], a;
}}
"""


def module(size: int) -> str:
    """At least `size` bytes of kernels, the last of which is `small`."""
    kernels = [HEADER]
    while size > 0:
        kernels.append(kernel(f"k{len(kernels)}", "straight", 200))
        size -= len(kernels[-1])
    return "".join(kernels) + kernel("small", "straight", 20)


def call_tree() -> str:
    calls = "".join(f".func f{n}() {{ call f{n + 1}; call f{n + 1}; }}\n" for n in range(60))
    return calls + ".func f60() {} .entry k() { call f0; }"


def loop_nest() -> str:
    opened = "".join(f"l{n}: @p exit;\n" for n in range(10_000))
    closed = "".join(f"@p bra l{n};\n" for n in reversed(range(10_000)))
    return f".entry k() {{ .reg .pred p; {opened} {closed} }}"


PAST_LIMITS: dict[str, Callable[[], str]] = {
    "statements": lambda: kernel("k", "straight", 2_100_000),
    "inlining": call_tree,
    "loops": loop_nest,
    "brackets": lambda: ".global .b32 a[1] = " + "{" * 1_000_000,
    "registers": lambda: ".entry k() { .reg .b32 %r<4294967296>; }",
    "array": lambda: ".entry k() { .local .b8 a[4000000000]; }",
}

if __name__ == "__main__":
    match sys.argv[1:]:
        case ["module", size]:
            print(module(int(size)))
        case [shape, size]:
            print(HEADER + kernel("k", shape, int(size)))
        case [limit]:
            print(PAST_LIMITS[limit]())

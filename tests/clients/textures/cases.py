"""Each family yields results under a name. Those that share a name share a line of the recording."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

import numpy as np
from calls import (
    AS_INTEGER,
    BORDER,
    EXACT_TRILINEAR,
    FORMATS,
    NORMALIZED,
    SEAMLESS,
    SRGB,
    SURFACE,
    WRAP,
    Image,
    Sampler,
    Words,
    access,
    sample,
    through_reference,
    view,
)
from inputs import EDGES, SHAPES, Random, words

Results = Iterator[tuple[str, Words]]

BOTH = (False, True)
ROWS = 256
TEXEL = "{d0, d1, d2, d3}"
COLOUR = (0.3, -0.7, 1.5, 0.123456)
TRILINEAR = Sampler((WRAP,) * 3, True, NORMALIZED, linear_levels=True, level_range=(0, 9))


def vector(geometry: str, first: int = 0) -> str:
    count = {"1d": 1, "2d": 2, "a1d": 2}.get(geometry, 4)
    return "{" + ", ".join(f"a{first + index}" for index in range(count)) + "}"


def tex(geometry: str, name: str = "tex", coordinate: str = "f32", rest: str = "") -> str:
    return f"{name}.{geometry}.v4.f32.{coordinate} {TEXEL}, [t, {vector(geometry)}]{rest}"


def samplers() -> Iterator[Sampler]:
    for mode, linear, flags in product(range(4), BOTH, (0, NORMALIZED)):
        yield Sampler((mode, (mode + linear) % 4, mode), linear, flags, COLOUR)


def formats() -> Results:
    """Every format and way of reading it, with borders of many colours."""
    for dtype, channels, flags, linear in product(FORMATS, (1, 2, 4), (0, AS_INTEGER, SRGB), BOTH):
        name = f"format/{dtype}/{channels}"
        random = Random(f"{name}/{flags}/{linear}")
        colour = tuple(random.uniform(-1.2, 1.2, 4))
        sampler = Sampler((BORDER,) * 3, linear, flags, colour)
        rows = words(*random.coordinates("2d", False, ROWS))
        yield name, sample(tex("2d"), random.image("2d", dtype, channels), sampler, rows)


def codes() -> Results:
    """Every value of the narrow formats."""
    for dtype, flags in [("u1", 0), ("u1", SRGB), ("i1", 0), ("u2", 0), ("i2", 0), ("f2", 0)]:
        count = 256 ** int(dtype[1])
        texels = np.arange(count).astype(f"u{dtype[1]}").view(dtype).reshape(1, 1, count, 1)
        for linear in BOTH:
            image, sampler = Image([texels], (count, 1, 0)), Sampler(linear=linear, flags=flags)
            rows = words(np.arange(count) + 0.5, 0.5)
            yield f"codes/{dtype}", sample(tex("2d"), image, sampler, rows)


def extremes() -> Results:
    """Blends of floats that lie far apart, are subnormal, or are not numbers."""
    for geometry, dtype, kind in product(("2d", "3d"), ("f2", "f4"), ("wide", "tiny", "special")):
        name = f"extremes/{geometry}/{dtype}/{kind}"
        random = Random(name)
        image = random.image(geometry, dtype, 4)
        image.levels[0].ravel()[:] = random.extreme_floats(dtype, kind, image.levels[0].size)
        rows = words(*random.coordinates(geometry, False, 8 * ROWS))
        yield name, sample(tex(geometry), image, Sampler(linear=True), rows)


def precision() -> Results:
    """Normalised coordinates about the borders of texels, in textures of many sizes."""
    extents = [(size, 7, 0) for size in (100, 8192, 8193, 65536, 65537)] + [(7, 8193, 0)]
    extents += [(8192, 7, 3), (8193, 7, 3), (7, 8192, 3), (7, 8193, 3)]
    for extent in extents + [(7, 3, size) for size in (2048, 2049, 16384)]:
        name = "precision/{}x{}x{}".format(*extent)
        random, sizes = Random(name), [max(size, 1) for size in extent]
        texels = random.texels("f4", int(np.prod(sizes))).reshape(*sizes[::-1], 1)
        form, image = tex("3d" if extent[2] else "2d"), Image([texels], extent)
        for sampler in samplers():
            borders = (random.integers(-size, 2 * size, ROWS) / size for size in sizes)
            rows = words(*(border + random.uniform(-1e-6, 1e-6, ROWS) for border in borders))
            yield name, sample(form, image, sampler, rows)


def geometries() -> Results:
    """Every geometry under every address mode and filter, with offsets where it takes them."""
    for geometry, dtype in product(SHAPES, ("f4", "u1")):
        name = f"geometry/{geometry}/{dtype}"
        random, is_cube = Random(name), "cube" in geometry
        image = random.image(geometry, dtype, 2)
        offsets = "" if is_cube else ", " + vector(geometry[-2:], 4)
        # ptxas lets the sign of a 1D offset spill into y, which PTX does not allow.
        steps = [0] * 16 + [*range(0 if geometry == "1d" else -8, 8)]
        seamless = [Sampler(linear=linear, flags=SEAMLESS) for linear in BOTH if is_cube]
        for sampler in [*samplers(), *seamless]:
            place = random.coordinates(geometry, bool(sampler.flags & NORMALIZED), ROWS)
            rows = words(*place, *(random.among(steps, ROWS) for _ in "xyz"))
            yield name, sample(tex(geometry, rest=offsets), image, sampler, rows)
            if geometry in ("2d", "a2d", "acube"):
                gather = tex(geometry, "tld4.g", rest=offsets)
                yield f"{name}/tld4", sample(gather, image, sampler, rows)


def memories() -> Results:
    """Integer coordinates in each kind of memory, and pitched memory filtered."""
    kinds = [
        ("1d", "linear"),
        ("2d", "pitched"),
        ("3d", "array"),
        ("a1d", "array"),
        ("a2d", "array"),
    ]
    for (geometry, memory), dtype, channels in product(kinds, ("f4", "i2", "u1"), (1, 4)):
        name = f"memory/{geometry}/{memory}"
        random = Random(f"{name}/{dtype}/{channels}")
        image = random.image(geometry, dtype, channels, memory)
        for sampler in samplers():
            rows = words(*random.coordinates(geometry, False, ROWS, integer=True))
            yield name, sample(tex(geometry, coordinate="s32"), image, sampler, rows)
            if memory == "pitched":
                rows = words(*random.coordinates(geometry, bool(sampler.flags), ROWS))
                yield f"{name}/filtered", sample(tex(geometry), image, sampler, rows)


def levels() -> Results:
    """Mipmaps, with biases and limits on the level, and through a view."""
    limits = [(0, (0, 9)), (0.3, (0, 9)), (-0.7, (0.61, 1.3)), (1.25, (2, 1))]
    for geometry, dtype in product(("1d", "3d", "a2d", "cube"), ("f4", "f2", "i1")):
        name = f"levels/{geometry}/{dtype}"
        random, form = Random(name), tex(geometry, "tex.level", rest=", a4")
        image = random.image(geometry, dtype, 1, "mipmapped")
        for linear, blends, (bias, level_range) in product(BOTH, BOTH, limits):
            sampler = replace(TRILINEAR, linear=linear, linear_levels=blends)
            sampler = replace(sampler, bias=bias, level_range=level_range)
            level = np.concatenate([EDGES, random.uniform(-1, 3, ROWS - len(EDGES))])
            rows = words(*random.coordinates(geometry, True, ROWS), level)
            yield name, sample(form, image, sampler, rows)
            if geometry == "a2d":
                yield f"{name}/view", sample(form, image, sampler, rows, view(image, 1, 1))
    random = Random("levels/integer")
    rows = words(*random.coordinates("2d", False, ROWS, integer=True), random.integers(-1, 4, ROWS))
    form, image = tex("2d", "tex.level", "s32", ", a4"), random.image("2d", "f4", 1, "mipmapped")
    yield "levels/integer", sample(form, image, TRILINEAR, rows)


def anisotropy() -> Results:
    """What the setting changes for instructions that take no gradients."""
    for ratio, flags, memory in product((1, 2, 16), (0, EXACT_TRILINEAR), ("array", "mipmapped")):
        name = f"anisotropy/{ratio}/{flags}/{memory}"
        random, form = Random(name), tex("a2d", "tex.level", rest=", a4")
        for dtype, linear, blends in product(("f4", "i1"), BOTH, BOTH):
            sampler = replace(TRILINEAR, linear=linear, linear_levels=blends, anisotropy=ratio)
            sampler = replace(sampler, flags=NORMALIZED | flags)
            rows = words(*random.coordinates("a2d", True, ROWS), random.uniform(0, 2, ROWS))
            yield name, sample(form, random.image("a2d", dtype, 1, memory), sampler, rows)


def gradients() -> Results:
    """The level of detail in 256ths, read from a mipmap whose texels hold their level."""
    for geometry, slices in ("2d", 0), ("3d", 32), ("cube", 6):
        random, flags = Random(geometry), SHAPES[geometry][1]
        shapes = [(6 if flags else max(slices >> it, 1), 32 >> it, 32 >> it, 1) for it in range(6)]
        texels = [np.full(shape, level, np.float32) for level, shape in enumerate(shapes)]
        image = Image(texels, (32, 32, slices), "mipmapped", flags)
        place = [1.0, random.uniform(-0.5, 0.5, 16), random.uniform(-0.5, 0.5, 16), 0]
        rows = words(*place, *(random.uniform(-0.15, 0.15, 16) for _ in range(8)))
        form = tex(geometry, "tex.grad", rest=f", {vector(geometry, 4)}, {vector(geometry, 8)}")
        detail = sample(form, image, TRILINEAR, rows).view(np.float32)[:, 0]
        yield f"gradients/{geometry}", (256 * detail).astype(np.uint32)


def operands() -> Results:
    """Half results, the predicate, a depth to compare with, and references."""
    random = Random("operands")
    image, sampler = random.image("2d", "f4", 4), Sampler((BORDER,) * 3, True, 0, COLOUR)
    rows = words(*random.coordinates("2d", False, ROWS))
    pairs = "tex.2d.v2.f16x2.f32 {d0, d1}|p, [t, {a0, a1}], a2; selp.b32 d2, 1, 0, p"
    yield "operands/f16x2", sample(pairs, image, sampler, rows)
    halves = "tex.base.2d.v4.f16.f32 {h0, h1, h2, h3}, [t, {a0, a1}]; mov.b32 d0, {h1, h2}"
    yield "operands/f16", sample(halves, image, sampler, rows)
    named = f"""tex.2d.v4.f32.f32 {TEXEL}, [image, {{a0, a1}}];
        mov.u64 t, image; istypep.texref p, t; selp.b32 d3, 1, 0, p"""
    yield "operands/reference", through_reference(named, image, sampler, rows)


def queries() -> Results:
    sizes = list(enumerate(("width", "height", "depth")))
    of_level = "; ".join(f"txq.level.{name}.b32 d{index}, [t], a0" for index, name in sizes)
    of_surface = "; ".join(f"suq.{name}.b32 d{index}, [t]" for index, name in sizes)
    random, rows = Random("queries"), words(np.arange(-1, 5))
    for geometry in SHAPES:
        for memory in "array", "mipmapped":
            image = random.image(geometry, "u1", 2, memory)
            yield f"txq/{geometry}", sample(of_level, image, TRILINEAR, rows)
        yield (
            f"suq/{geometry}",
            access(of_surface, random.image(geometry, "u1", 2, flags=SURFACE), rows),
        )


def surfaces() -> Results:
    """Loads, stores and reductions of each width, inside and outside."""
    forms = [
        ("2d", 1, "suld.b.2d.b8.clamp {h0}, PLACE; cvt.u32.u16 d0, h0"),
        ("2d", 16, f"suld.b.2d.v4.b32.zero {TEXEL}, PLACE"),
        ("3d", 4, "suld.b.3d.v2.b16.clamp {h0, h1}, PLACE; mov.b32 d0, {h0, h1}"),
        ("a1d", 8, "suld.b.a1d.b64.zero {w0}, PLACE; mov.b64 {d0, d1}, w0"),
        ("a2d", 8, "suld.b.a2d.v2.b32.clamp {d0, d1}, PLACE"),
        # Threads that store to one place store the same.
        ("1d", 1, "cvt.u16.u32 h0, a0; sust.b.1d.b8.zero PLACE, {h0}"),
        ("3d", 8, "sust.b.3d.v2.b32.zero PLACE, {a1, a2}"),
        ("a2d", 4, "sust.b.a2d.b32.clamp PLACE, {d0}"),
        ("2d", 4, "sured.b.add.2d.u32.clamp PLACE, a4"),
        ("3d", 8, "mov.b64 w0, {a4, a5}; sured.b.min.3d.s64.zero PLACE, w0"),
    ]
    for (geometry, width, form), (dtype, channels) in product(
        forms, [("u1", 1), ("u4", 1), ("u4", 4)]
    ):
        name = "surface/" + next(word for word in form.split() if word.startswith("su"))
        random = Random(f"{name}/{dtype}/{channels}")
        image = random.image(geometry, dtype, channels, flags=SURFACE)
        place = random.coordinates(geometry, False, ROWS, integer=True)
        columns = image.levels[0][0, 0].nbytes // width
        place[int(geometry[0] == "a")] = width * random.integers(-2, columns + 3, ROWS)
        rows = words(*place, *(random.integers(0, 2**32, ROWS) for _ in "lh"))
        yield (
            f"{name}/{dtype}x{channels}",
            access(form.replace("PLACE", f"[t, {vector(geometry)}]"), image, rows),
        )


def formatted_surfaces() -> Results:
    for dtype, channels in product(FORMATS, (1, 2, 4)):
        random = Random(f"sust.p/{dtype}/{channels}")
        image = random.image("1d", dtype, channels, flags=SURFACE)
        integers = [0, 5, -5, 127, 128, 255, 256, -129, 40000, 70000, -40000, 2**31 - 1]
        values = [
            random.uniform(-2, 2, 15) * 8.0 ** random.integers(-8, 8, 15)
            if dtype[0] == "f"
            else random.among(integers, 15)
            for _ in "rgba"
        ]
        rows = words(np.arange(-1, 14), *values)
        yield (
            f"sust.p/{dtype}",
            access("sust.p.1d.v4.b32.zero [t, {a0}], {a1, a2, a3, a4}", image, rows),
        )
        if (dtype, channels) in (("u4", 1), ("i4", 1)):
            yield f"sured.p/{dtype}", access("sured.p.min.1d.b32.zero [t, {a0}], a1", image, rows)


# The formats come first, since a kernel is compiled again when a new kind of texture appears.
FAMILIES = [formats, codes, precision, extremes, anisotropy, levels, gradients, geometries]
FAMILIES += [memories, operands, queries, surfaces, formatted_surfaces]

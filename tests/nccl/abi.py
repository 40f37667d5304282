"""Holds nccl.h and gxcl.h to NVIDIA's header. Usage: abi.py NVIDIA_INCLUDE CUDA_INCLUDE

The names come from NVIDIA's header. A program built against that prints what the compiler makes of each, and its output
becomes static assertions on ours.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
PRELUDE = """
#include <cstddef>
#include <cstdio>
#include <type_traits>
template <typename T> constexpr unsigned long long spelling() {
    unsigned long long hash = 0;
    for (const char *at = __PRETTY_FUNCTION__; *at; at++) hash = hash * 1000003 + *at;
    return hash;
}
"""


def without_comments(path):
    return re.sub(r"/\*.*?\*/|//[^\n]*", "", path.read_text(), flags=re.S)


def structs_in(text):
    """Each struct's fields, those of a nested one as `outer.inner`."""
    for body, name in re.findall(r"typedef struct\s*\w*\s*\{((?:[^{}]|\{[^{}]*\})*)\}\s*(\w+);", text):
        field = r"(\w+)(?:\[\w+\])?\s*;"
        nested = re.findall(r"\{([^{}]*)\}\s*(\w+);", body)
        inner = [f"{outer}.{it}" for part, outer in nested for it in re.findall(field, part)]
        yield name, re.findall(field, re.sub(r"\{[^{}]*\}", "", body)) + inner


def numbers_of(text):
    """Expressions for enum values, constants and layouts."""
    for body, name in re.findall(r"typedef enum\s*\{(.*?)\}\s*(\w+);", text, flags=re.S):
        yield from [f"sizeof({name})", *re.findall(r"(\w+)\s*=", body)]
    yield from re.findall(r"#define (NCCL_\w+) +(?:-?\d|INT_MIN)", text)
    for name, fields in structs_in(text):
        yield from [f"sizeof({name})", f"alignof({name})"]
        for field in fields:
            yield from [f"offsetof({name}, {field})", f"sizeof({name}{{}}.{field})"]


def types_of(text):
    """Expressions for prototypes, the types of fields, and what the initializers hold."""
    for function in sorted(set(re.findall(r"\b(p?nccl\w+)\s*\(", text))):
        yield f"spelling<decltype({function})>()"
    for name, fields in structs_in(text):
        yield f"spelling<{name}>()"
        yield from (f"spelling<decltype({name}{{}}.{field})>()" for field in fields)
        for initializer in re.findall(rf"#define (\w+_INITIALIZER)[^#]*?sizeof\({name}\)", text):
            yield from (f"as_number(({name} {initializer}).{field})" for field in fields)
    yield from ["NCCL_VERSION(2, 8, 4)", "NCCL_VERSION(2, 9, 6)", "NCCL_VERSION(3, 0, 1)", "sizeof(NCCL_SUFFIX)"]


def compile_with(includes, source, *options):
    prelude = PRELUDE + "template <typename T> constexpr long long as_number(T value) { return value; }\n"
    prelude += "template <typename T> constexpr long long as_number(T *value) { return value != nullptr; }\n"
    command = ["c++", "-std=c++17", "-w", "-DNCCL_OS_LINUX", *(f"-I{it}" for it in includes), "-xc++", "-", *options]
    subprocess.run(command, input=prelude + source, text=True, check=True, timeout=300)


def evaluate(includes, header, expressions):
    prints = "".join(f'printf("%lld\\n", (long long)({it}));\n' for it in expressions)
    with tempfile.TemporaryDirectory() as folder:
        compile_with(includes, f"#include <{header}>\nint main() {{ {prints} }}", "-o", f"{folder}/print")
        values = subprocess.check_output([f"{folder}/print"], text=True, timeout=60).split()
    return dict(zip(expressions, values, strict=True))


def demand(includes, header, values):
    checks = "".join(f"static_assert((long long)({it}) == {value}LL);\n" for it, value in values.items())
    compile_with(includes, f"#include <{header}>\n{checks}", "-fsyntax-only")
    print(f"{header}: {len(values)} facts agree")


def main():
    nvidia, cuda = map(Path, sys.argv[1:])
    text, theirs = without_comments(nvidia / "nccl.h"), [nvidia, cuda, cuda / "cccl"]
    numbers = evaluate(theirs, "nccl.h", list(numbers_of(text)))
    types = evaluate(theirs, "nccl.h", list(types_of(text)))
    assert len(numbers) > 150 and len(types) > 200, "the header was not understood"
    for cuda_headers in ([], theirs[1:]):
        demand([ROOT / "capi/nccl", *cuda_headers], "nccl.h", numbers | types)

    device = re.search(
        r"typedef struct ncclCommProperties .*?_t;\n", without_comments(nvidia / "nccl_device/host.h"), re.S
    )
    numbers |= evaluate(theirs, "nccl_device.h", list(numbers_of(device[0])))
    ours = set(re.findall(r"\w+", without_comments(ROOT / "include/gxcl.h")))
    renamed = {it.replace("nccl", "gxcl").replace("NCCL_", "GXCL_"): value for it, value in numbers.items()}
    own_version = re.compile("GXCL_(MAJOR|MINOR|PATCH|VERSION_CODE)")
    shared = {it: value for it, value in renamed.items() if re.search(r"(?i)gxcl\w+", it)[0] in ours}
    assert "sizeof(gxclCommProperties_t)" in shared and "gxclBfloat16" in shared
    demand([ROOT / "include"], "gxcl.h", {it: value for it, value in shared.items() if not own_version.match(it)})


main()

"""Checks that gxcl's nccl.h, nccl_device.h and gxcl.h have the ABI of NVIDIA's headers.

Usage: abi.py NVIDIA_INCLUDE CUDA_INCLUDE

It reads the names from NVIDIA's header, and makes C++ expressions of them, such as `sizeof(ncclConfig_t)`. A program
that is built against NVIDIA's header prints the value of each. Those values become static assertions on gxcl's headers.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

REPOSITORY = Path(__file__).parents[2]

# `type_hash` turns a type into a number, by hashing the compiler's spelling of it.
# `as_number` does the same for the value of a field, where a pointer only counts as null or not.
PRELUDE = """
#include <cstddef>
#include <cstdio>
#include <type_traits>
template <typename T> constexpr unsigned long long type_hash() {
    unsigned long long hash = 0;
    for (const char *at = __PRETTY_FUNCTION__; *at; at++) hash = hash * 1000003 + *at;
    return hash;
}
template <typename T> constexpr long long as_number(T value) { return value; }
template <typename T> constexpr long long as_number(T *value) { return value != nullptr; }
"""

COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.S)
ENUM = re.compile(r"typedef enum\s*\{(?P<body>.*?)\}\s*(?P<name>\w+);", re.S)
ENUMERATOR_NAME = re.compile(r"(\w+)\s*=")
STRUCT = re.compile(r"typedef struct\s*\w*\s*\{(?P<body>(?:[^{}]|\{[^{}]*\})*)\}\s*(?P<name>\w+);")
NESTED_STRUCT = re.compile(r"\{(?P<body>[^{}]*)\}\s*(?P<name>\w+);")
NESTED_BODY = re.compile(r"\{[^{}]*\}")
FIELD_NAME = re.compile(r"(\w+)(?:\[\w+\])?\s*;")
FUNCTION_NAME = re.compile(r"\b(p?nccl\w+)\s*\(")
NUMERIC_MACRO_NAME = re.compile(r"#define (NCCL_\w+) +(?:-?\d|INT_MIN)")
PROPERTIES_STRUCT = re.compile(r"typedef struct ncclCommProperties .*?_t;\n", re.S)
GXCL_NAME = re.compile(r"gxcl\w+", re.I)
GXCL_VERSION_MACRO = re.compile("GXCL_(MAJOR|MINOR|PATCH|VERSION_CODE)")


class Struct(NamedTuple):
    name: str
    # The fields of a nested struct are spelled `outer.inner`.
    fields: list[str]


def read_without_comments(path):
    return COMMENT.sub("", path.read_text())


def structs_in(header_text):
    for struct in STRUCT.finditer(header_text):
        fields = FIELD_NAME.findall(NESTED_BODY.sub("", struct["body"]))
        for nested in NESTED_STRUCT.finditer(struct["body"]):
            fields += [f"{nested['name']}.{field}" for field in FIELD_NAME.findall(nested["body"])]
        yield Struct(struct["name"], fields)


def layout_expressions(header_text):
    """Yields expressions for the values of enums and constants, and for the layouts of structs."""
    for enum in ENUM.finditer(header_text):
        yield f"sizeof({enum['name']})"
        yield from ENUMERATOR_NAME.findall(enum["body"])
    yield from NUMERIC_MACRO_NAME.findall(header_text)
    for name, fields in structs_in(header_text):
        yield f"sizeof({name})"
        yield f"alignof({name})"
        for field in fields:
            yield f"offsetof({name}, {field})"
            yield f"sizeof({name}{{}}.{field})"


def declaration_expressions(header_text):
    """Yields expressions for the prototypes, the types of fields, and what the initializer and version macros give."""
    for function in sorted(set(FUNCTION_NAME.findall(header_text))):
        yield f"type_hash<decltype({function})>()"
    for name, fields in structs_in(header_text):
        yield f"type_hash<{name}>()"
        for field in fields:
            yield f"type_hash<decltype({name}{{}}.{field})>()"
        for initializer in re.findall(rf"#define (\w+_INITIALIZER)[^#]*?sizeof\({name}\)", header_text):
            for field in fields:
                yield f"as_number(({name} {initializer}).{field})"
    yield from ["NCCL_VERSION(2, 8, 4)", "NCCL_VERSION(2, 9, 6)", "NCCL_VERSION(3, 0, 1)", "sizeof(NCCL_SUFFIX)"]


def device_expressions(header_text):
    """Yields expressions for the host's part of the device-side API, without the calls that gxcl does not declare."""
    own_names = set(re.findall(r"\w+", read_without_comments(REPOSITORY / "capi/nccl/nccl_device.h")))
    absent_calls = set(FUNCTION_NAME.findall(header_text)) - own_names
    yield from layout_expressions(header_text)
    for expression in declaration_expressions(header_text):
        # The initial value of an array is not a number.
        is_array_value = expression.startswith("as_number") and "ginSupport" in expression
        if absent_calls.isdisjoint(re.findall(r"\w+", expression)) and not is_array_value:
            yield expression
    yield "sizeof(ncclDevComm)"
    for field in ["rank", "nRanks", "lsaRank", "lsaSize", "lsaMultimem", "lsaBarrier", "railGinBarrier"]:
        yield f"offsetof(ncclDevComm, {field})"


def compile_source(include_folders, source, *options):
    include_options = [f"-I{folder}" for folder in include_folders]
    command = ["c++", "-std=c++17", "-w", "-DNCCL_OS_LINUX", *include_options, "-xc++", "-", *options]
    subprocess.run(command, input=PRELUDE + source, text=True, check=True, timeout=300)


def evaluate(include_folders, header, expressions):
    """Returns a dictionary of each expression's value in a program that includes the header."""
    expressions = list(expressions)
    statements = "".join(f'printf("%lld\\n", (long long)({expression}));\n' for expression in expressions)
    with tempfile.TemporaryDirectory() as folder:
        program = f"{folder}/print"
        compile_source(include_folders, f"#include <{header}>\nint main() {{ {statements} }}", "-o", program)
        values = subprocess.check_output([program], text=True, timeout=60).split()
    return dict(zip(expressions, values, strict=True))


def assert_values(include_folders, header, values):
    """Fails unless each expression has its value in a program that includes the header."""
    source = f"#include <{header}>\n"
    for expression, value in values.items():
        source += f"static_assert((long long)({expression}) == {value}LL);\n"
    compile_source(include_folders, source, "-fsyntax-only")
    print(f"{header}: {len(values)} facts agree")


def translate_to_gxcl(nccl_values):
    """Renames the expressions for gxcl.h, and keeps those whose names that has. gxcl has its own version number."""
    gxcl_names = set(re.findall(r"\w+", read_without_comments(REPOSITORY / "include/gxcl.h")))
    gxcl_values = {}
    for nccl_expression, value in nccl_values.items():
        expression = nccl_expression.replace("nccl", "gxcl").replace("NCCL_", "GXCL_")
        name = GXCL_NAME.search(expression)[0]
        if name in gxcl_names and not GXCL_VERSION_MACRO.match(expression):
            gxcl_values[expression] = value
    return gxcl_values


def main():
    nvidia_include, cuda_include = map(Path, sys.argv[1:])
    cuda_folders = [cuda_include, cuda_include / "cccl"]
    nvidia_folders = [nvidia_include, *cuda_folders]

    header_text = read_without_comments(nvidia_include / "nccl.h")
    layouts = evaluate(nvidia_folders, "nccl.h", layout_expressions(header_text))
    declarations = evaluate(nvidia_folders, "nccl.h", declaration_expressions(header_text))
    assert len(layouts) > 150 and len(declarations) > 200, "the header was not understood"

    # gxcl's nccl.h must work both without CUDA's headers and with them.
    shim_folder = REPOSITORY / "capi/nccl"
    assert_values([shim_folder], "nccl.h", layouts | declarations)
    assert_values([shim_folder, *cuda_folders], "nccl.h", layouts | declarations)

    device_header_text = read_without_comments(nvidia_include / "nccl_device/host.h")
    device_facts = evaluate(nvidia_folders, "nccl_device.h", device_expressions(device_header_text))
    assert len(device_facts) > 200, "the header was not understood"
    assert_values([shim_folder], "nccl_device.h", device_facts)

    # gxcl.h also has a struct that NVIDIA declares with its device-side API.
    properties_struct = PROPERTIES_STRUCT.search(device_header_text)[0]
    layouts |= evaluate(nvidia_folders, "nccl_device.h", layout_expressions(properties_struct))
    gxcl_layouts = translate_to_gxcl(layouts)
    assert "sizeof(gxclCommProperties_t)" in gxcl_layouts and "gxclBfloat16" in gxcl_layouts
    assert_values([REPOSITORY / "include"], "gxcl.h", gxcl_layouts)


if __name__ == "__main__":
    main()

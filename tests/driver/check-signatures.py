"""Has a compiler compare the test driver's entry points and error codes with cuda.h.

Usage: check-signatures.py INCLUDE, where the folder INCLUDE holds cuda.h.
"""

import re
import subprocess
import sys
from pathlib import Path

# The sizes of the Rust types in the declarations. A type that starts with one of EIGHT_BYTE_TYPES has 8 bytes.
SIZES = {"c_void": 0, "c_char": 1, "u8": 1, "i32": 4, "u32": 4, "[u8; 16]": 16, "IpcHandle": 64, "DeviceResource": 144}
EIGHT_BYTE_TYPES = ("u64", "usize", "Handle", "Destructor", "*")
PRELUDE = """
#include <cuda.h>
#include <tuple>
template <class... A> std::tuple<A...> parameters(CUresult (*)(A...));
#define COUNT(f) std::tuple_size<decltype(parameters(f))>::value
#define PARAMETER(f, i) std::tuple_element<i, decltype(parameters(f))>::type
"""


def size(rust_type):
    return 8 if rust_type.startswith(EIGHT_BYTE_TYPES) else SIZES[rust_type]


def assertions(source):
    """Yields a C++ condition for the count and sizes of each function's parameters, and for each error code."""
    for name, parameters in re.findall(r"\n    fn (cu\w+)\((.*?)\) \{", source, re.DOTALL):
        types = re.findall(r"\w+: (.+?)(?:,|$)", parameters.strip())
        yield f"COUNT({name}) == {len(types)}"
        for index, rust_type in enumerate(types):
            c_type = f"PARAMETER({name}, {index})"
            yield f"sizeof({c_type}) == {size(rust_type)}"
            if (pointer := re.match(r"\*\w+ (.+)", rust_type)) and size(pointer[1]):
                yield f"sizeof(*({c_type})0) == {size(pointer[1])}"
    for codes in re.findall(r"\ncodes!\((.*?)\);", source, re.DOTALL):
        yield from (f"CUDA_ERROR_{name} == {code}" for name, code in re.findall(r"(\w+) = (\d+)", codes))


sources = "".join(path.read_text() for path in sorted((Path(__file__).parent / "src").rglob("*.rs")))
checks = list(assertions(sources))
program = PRELUDE + "".join(f'static_assert({check}, "{check}");\n' for check in checks)
subprocess.run(["c++", "-fsyntax-only", "-I", sys.argv[1], "-xc++", "-"], input=program, text=True, check=True)
functions = sum(check.startswith("COUNT") for check in checks)
assert functions == len(re.findall(r"fn cu[A-Z]", sources)), "a declaration was not understood"
print(f"{functions} entry points match cuda.h, in {len(checks)} assertions")

"""Has a compiler compare the test driver's entry points and error codes with cuda.h.

Usage: check-signatures.py INCLUDE
"""

import re
import subprocess
import sys
from pathlib import Path

SIZES = {"c_void": 0, "c_char": 1, "u8": 1, "i32": 4, "u32": 4, "[u8; 16]": 16, "IpcHandle": 64}
WORDS = ("u64", "usize", "Handle", "Destructor", "*")
PRELUDE = """
#include <cuda.h>
#include <tuple>
template <class... A> std::tuple<A...> parameters(CUresult (*)(A...));
#define COUNT(f) std::tuple_size<decltype(parameters(f))>::value
#define PARAMETER(f, i) std::tuple_element<i, decltype(parameters(f))>::type
"""


def size(rust_type):
    return 8 if rust_type.startswith(WORDS) else SIZES[rust_type]


def assertions(source):
    for name, parameters in re.findall(r"\n    fn (cu\w+)\((.*?)\) \{", source, re.DOTALL):
        types = re.findall(r"\w+: (.+?)(?:,|$)", parameters.strip())
        yield f"COUNT({name}) == {len(types)}"
        for index, rust_type in enumerate(types):
            theirs = f"PARAMETER({name}, {index})"
            yield f"sizeof({theirs}) == {size(rust_type)}"
            if (pointer := re.match(r"\*\w+ (.+)", rust_type)) and size(pointer[1]):
                yield f"sizeof(*({theirs})0) == {size(pointer[1])}"
    for codes in re.findall(r"\ncodes!\((.*?)\);", source, re.DOTALL):
        yield from (f"CUDA_ERROR_{name} == {code}" for name, code in re.findall(r"(\w+) = (\d+)", codes))


sources = "".join(path.read_text() for path in sorted((Path(__file__).parent / "src").glob("*.rs")))
checks = list(assertions(sources))
program = PRELUDE + "".join(f'static_assert({check}, "{check}");\n' for check in checks)
subprocess.run(["c++", "-fsyntax-only", "-I", sys.argv[1], "-xc++", "-"], input=program, text=True, check=True)
functions = sum(check.startswith("COUNT") for check in checks)
assert functions == sources.count("    fn cu"), "a declaration was not understood"
print(f"{functions} entry points match cuda.h, in {len(checks)} assertions")

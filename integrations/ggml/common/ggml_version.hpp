// Checks that the ggml in this process is one that the back end can work with.
//
// A back end needs ggml's private headers, whose struct layouts and op numbers change without notice. So it should be
// built from the same source tree as llama.cpp.
#pragma once

#include <string>

namespace ggml_gxcl {

struct GgmlVersion {
    std::string number;
    // This is "unknown" for a tree without git.
    std::string commit;

    static GgmlVersion of_headers();
    static GgmlVersion of_library();

    bool matches(const GgmlVersion &other) const;
    std::string text() const;
};

// Throws if the library's structs or op numbers differ from those in the headers.
void check_ggml_layout();

} // namespace ggml_gxcl

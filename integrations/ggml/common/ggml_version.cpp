#include "common/ggml_version.hpp"

#include "common/bytes.hpp"

#include <algorithm>
#include <ggml-backend-impl.h>
#include <ggml-cpp.h>

namespace ggml_gxcl {

namespace {

// A zeroed struct with room after it, which the library can read even if its own version of the struct is larger.
template <class Struct> struct Padded {
    Struct value{};
    void *padding[64]{};
};

// Each struct starts with a table of functions. This sets the field after the table, and asks the library for it.
bool do_function_tables_match() {
    Padded<ggml_backend_reg> registry;
    Padded<ggml_backend_device> device;
    Padded<ggml_backend_buffer_type> buffer_type;
    Padded<ggml_backend_buffer> buffer;
    Padded<ggml_backend> backend;
    device.value.reg = &registry.value;
    buffer_type.value.device = &device.value;
    buffer.value.buft = &buffer_type.value;
    backend.value.device = &device.value;
    return ggml_backend_dev_backend_reg(&device.value) == &registry.value &&
           ggml_backend_buft_get_device(&buffer_type.value) == &device.value &&
           ggml_backend_buffer_get_type(&buffer.value) == &buffer_type.value &&
           ggml_backend_get_device(&backend.value) == &device.value;
}

bool does_api_version_match() {
    return ggml_backend_reg_count() == 0 || ggml_backend_reg_get(0)->api_version == GGML_BACKEND_API_VERSION;
}

bool do_tensors_and_ops_match() {
    const ggml_context_ptr context(ggml_init({64 * kib, nullptr, /*no_alloc=*/true}));
    ggml_tensor *first = ggml_new_tensor_2d(context.get(), GGML_TYPE_F32, 2, 2);
    ggml_tensor *second = ggml_new_tensor_2d(context.get(), GGML_TYPE_F32, 2, 2);
    // ggml puts a tensor after a header of 32 bytes.
    const bool does_size_match = ggml_tensor_overhead() == 32 + sizeof(ggml_tensor);
    // GLU is the last op, so its number moves when any op is added.
    return does_size_match && ggml_get_name(first) == first->name &&
           ggml_mul_mat(context.get(), first, second)->op == GGML_OP_MUL_MAT &&
           ggml_swiglu(context.get(), first)->op == GGML_OP_GLU;
}

} // namespace

GgmlVersion GgmlVersion::of_headers() { return {GXCL_GGML_VERSION, GXCL_GGML_COMMIT}; }

GgmlVersion GgmlVersion::of_library() { return {ggml_version(), ggml_commit()}; }

bool GgmlVersion::matches(const GgmlVersion &other) const {
    if (number != other.number) {
        return false;
    }
    if (commit == "unknown" || other.commit == "unknown") {
        return true;
    }
    // Clones abbreviate a commit to seven digits or more, and a tree with edits adds "-dirty".
    return commit.substr(0, 7) == other.commit.substr(0, 7);
}

std::string GgmlVersion::text() const {
    return commit == "unknown" ? join_text("ggml ", number) : join_text("ggml ", number, " (commit ", commit, ")");
}

void check_ggml_layout() {
    require(does_api_version_match() && do_function_tables_match() && do_tensors_and_ops_match(),
            "libggml-gxcl.so was built for ", GgmlVersion::of_headers().text(), ", and does not fit this program's ",
            GgmlVersion::of_library().text(),
            "; build it with -DGXCL_GGML_SOURCE_DIR set to the program's source tree");
}

} // namespace ggml_gxcl

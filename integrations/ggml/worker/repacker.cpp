#include "worker/repacker.hpp"

#include <algorithm>
#include <ggml-impl.h>
#include <unordered_map>

namespace ggml_gxcl {

namespace {

[[noreturn]] void throw_already_repacked(const ggml_tensor &weight) {
    throw_error("the weight ", weight.name, " has been repacked for matrix products, and is now needed in its ",
                "original layout; set GXCL_GGML_REPACK=0");
}

bool is_weight(const ggml_tensor &tensor) {
    return tensor.view_src == nullptr && !ggml_is_empty(&tensor) &&
           ggml_backend_buffer_get_usage(tensor.buffer) == GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
}

} // namespace

Repacker::Repacker(ggml_backend_dev_t cpu) : cpu_(cpu) {
    if (cpu == nullptr) {
        return;
    }
    void *address =
        ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(cpu), "ggml_backend_dev_get_extra_bufts");
    if (address == nullptr) {
        return;
    }
    const auto list_buffer_types = reinterpret_cast<ggml_backend_dev_get_extra_bufts_t>(address);
    for (ggml_backend_buffer_type_t *type = list_buffer_types(cpu); type != nullptr && *type != nullptr; type++) {
        ggml_backend_buffer_ptr marker(ggml_backend_buft_alloc_buffer(*type, ggml_backend_buft_get_alignment(*type)));
        if (marker != nullptr) {
            marker_buffers_.push_back(std::move(marker));
        }
    }
}

void Repacker::apply_to(Graph &graph) {
    if (marker_buffers_.empty()) {
        return;
    }
    std::unordered_map<const ggml_tensor *, Users> users;
    for (const ggml_tensor &tensor : graph.tensors()) {
        for (const ggml_tensor *source : tensor.src) {
            if (source != nullptr) {
                users[source].push_back(&tensor);
            }
        }
        if (tensor.view_src != nullptr) {
            users[tensor.view_src].push_back(&tensor);
        }
    }
    for (ggml_tensor &tensor : graph.tensors()) {
        if (is_weight(tensor)) {
            apply_to_weight(tensor, users[&tensor]);
        }
    }
    // The copy is as large as the largest weight, so it is not kept.
    Bytes().swap(original_);
}

void Repacker::check_not_repacked(const Extent &extent) const {
    const char *end = extent.start + extent.size;
    for (const char *start = extent.start; start < end;) {
        const Weight *weight = find_overlapping(start, static_cast<std::size_t>(end - start));
        if (weight == nullptr) {
            return;
        }
        if (weight->is_repacked) {
            throw_already_repacked(weight->tensor);
        }
        start = static_cast<const char *>(weight->tensor.data) + ggml_nbytes(&weight->tensor);
    }
}

void Repacker::forget(const Extent &whole_buffer) {
    weights_.erase(weights_.lower_bound(whole_buffer.start),
                   weights_.lower_bound(whole_buffer.start + whole_buffer.size));
}

void Repacker::apply_to_weight(ggml_tensor &weight, const Users &users) {
    char *start = static_cast<char *>(weight.data);
    const Weight *known = find_overlapping(start, ggml_nbytes(&weight));
    if (known == nullptr) {
        const bool is_repacked = try_to_repack(weight, users);
        weights_.emplace(start, Weight{weight, is_repacked});
        return;
    }
    const bool is_same_tensor = known->tensor.data == weight.data && ggml_are_same_layout(&known->tensor, &weight);
    if (!is_same_tensor || !known->is_repacked) {
        check_not_repacked({weight.buffer, start, ggml_nbytes(&weight)});
        return;
    }
    weight.buffer = known->tensor.buffer;
    weight.extra = known->tensor.extra;
    if (!can_use_repacked(weight, users)) {
        throw_already_repacked(weight);
    }
}

bool Repacker::try_to_repack(ggml_tensor &weight, const Users &users) {
    ggml_backend_buffer_t own_buffer = weight.buffer;
    const std::size_t size = ggml_nbytes(&weight);
    for (const ggml_backend_buffer_ptr &marker : marker_buffers_) {
        weight.buffer = marker.get();
        // A form that takes more room than the original, as that for AMX does, cannot replace it in place.
        if (can_use_repacked(weight, users) && ggml_backend_buffer_get_alloc_size(marker.get(), &weight) <= size) {
            original_.assign(static_cast<const char *>(weight.data), size);
            ggml_backend_buffer_init_tensor(marker.get(), &weight);
            ggml_backend_tensor_set(&weight, original_.data(), 0, size);
            return true;
        }
    }
    weight.buffer = own_buffer;
    return false;
}

// The weight must name a marker buffer already.
bool Repacker::can_use_repacked(const ggml_tensor &weight, const Users &users) const {
    const auto is_repacked_product = [&](const ggml_tensor *user) {
        const bool is_product = user->op == GGML_OP_MUL_MAT || user->op == GGML_OP_MUL_MAT_ID;
        return is_product && user->src[0] == &weight && user->src[1] != &weight && user->src[1] != nullptr &&
               ggml_backend_dev_supports_op(cpu_, user);
    };
    return weight.op == GGML_OP_NONE && ggml_is_contiguous(&weight) && !users.empty() &&
           std::all_of(users.begin(), users.end(), is_repacked_product);
}

// Returns the first of the known weights that has any of these bytes, or null.
const Repacker::Weight *Repacker::find_overlapping(const char *start, std::size_t size) const {
    const auto next = weights_.upper_bound(start);
    if (next != weights_.begin()) {
        const auto &[previous_start, previous] = *std::prev(next);
        if (start < previous_start + ggml_nbytes(&previous.tensor)) {
            return &previous;
        }
    }
    return next != weights_.end() && next->first < start + size ? &next->second : nullptr;
}

} // namespace ggml_gxcl

// The ds4 engine's layer placement, as gxcl provides it. SPDX-License-Identifier: MIT OR Apache-2.0
// Generated from capi/ds4.rs; do not edit.
//
// Of a model with L layers, entry 0 is the embedding, entries 1 to L are layers 0 to L - 1, and entry L + 1 is the
// output head.

#ifndef DS4_LAYER_PACK_H
#define DS4_LAYER_PACK_H

#include <stddef.h>
#include <stdio.h>

#define DS4_LAYER_PACK_MAX_GPUS 16

// The device of an entry that fits no GPU.
#define DS4_LAYER_PACK_CPU -1

typedef struct ds4_layer_pack_config {
  size_t gpu_budget_bytes[DS4_LAYER_PACK_MAX_GPUS];
  int n_gpus;
} ds4_layer_pack_config;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Fills the caller's device_for_entry. Entries are taken in order; one that does not fit what is left of a GPU moves on
// to the next, never back, and after the last to the CPU. It returns 1 for a NULL pointer, else 2 for a negative count,
// else 3 for n_gpus outside 0 to 16, else 0. It keeps nothing and does not block.
int ds4_compute_layer_placement(const size_t *entry_bytes,
                                int n_entries,
                                const struct ds4_layer_pack_config *cfg,
                                int *device_for_entry);

// Writes a line for each GPU to out, and one for the CPU if it has entries. Usage is left out if gpu_used_bytes or
// gpu_budget_bytes is NULL, and entry_bytes is ignored. It does nothing if out or device_for_entry is NULL. It keeps
// nothing, and blocks only as fwrite does.
void ds4_layer_pack_print(FILE *out,
                          const int *device_for_entry,
                          int n_entries,
                          int n_layers,
                          const size_t *entry_bytes,
                          const size_t *gpu_used_bytes,
                          const size_t *gpu_budget_bytes,
                          int n_gpus);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* DS4_LAYER_PACK_H */

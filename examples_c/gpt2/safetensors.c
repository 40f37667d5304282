/* A safetensors file holds the length of its header, the header, and then the tensors' data. */
#include "safetensors.h"

#include <stdint.h>
#include <string.h>

#include "json.h"
#include "util.h"

enum { MAX_HEADER_BYTES = 100 << 20 };

Safetensors safetensors_open(const char *folder) {
    Safetensors source = {.file = open_in(folder, "model.safetensors")};
    uint64_t length = 0;
    if (fread(&length, sizeof length, 1, source.file) != 1 || length > MAX_HEADER_BYTES) {
        die("model.safetensors is not a safetensors file; if it is a Git LFS pointer, fetch the real one");
    }
    source.header = allocate(length + 1, 1);
    if (fread(source.header, 1, length, source.file) != length) die("model.safetensors is cut short");
    source.data_start = ftell(source.file);
    fseek(source.file, 0, SEEK_END);
    source.data_size = ftell(source.file) - source.data_start;
    return source;
}

/* Returns the header's object for a tensor. */
static const char *find_description(const Safetensors *source, const char *name) {
    const char *description = json_find(source->header, name);
    if (description) return description;

    /* A file that was saved with the language-model head has this in front of every name. */
    char prefixed[128];
    snprintf(prefixed, sizeof prefixed, "transformer.%s", name);
    description = json_find(source->header, prefixed);
    if (!description) die("model.safetensors has no tensor %s", name);
    return description;
}

static int has_shape(const char *shape, int rows, int columns) {
    const char *first = json_first(shape);
    const char *second = json_next(first);
    if (!second) return rows == 1 && json_number(first) == columns;
    return json_number(first) == rows && json_number(second) == columns && !json_next(second);
}

Tensor safetensors_find(const Safetensors *source, int layer, const char *name, int rows, int columns) {
    char full_name[100];
    if (layer == NO_LAYER) {
        snprintf(full_name, sizeof full_name, "%s", name);
    } else {
        snprintf(full_name, sizeof full_name, "h.%d.%s", layer, name);
    }
    const char *description = find_description(source, full_name);

    const char *type = json_find(description, "dtype");
    if (!type || strncmp(type, "\"F32\"", strlen("\"F32\"")) != 0) die("%s is not float32", full_name);
    if (!has_shape(json_find(description, "shape"), rows, columns)) {
        die("%s does not have the shape that config.json implies, %d by %d", full_name, rows, columns);
    }
    const double offset = json_number(json_first(json_find(description, "data_offsets")));
    const double bytes = (double)sizeof(float) * rows * columns;
    if (offset < 0 || offset + bytes > (double)source->data_size) die("model.safetensors is cut short");
    return (Tensor){.file = source->file, .start = source->data_start + (long)offset, .columns = columns};
}

void tensor_read_row(Tensor tensor, int row, Range columns, float *output) {
    const long position = tensor.start + ((long)row * tensor.columns + columns.first) * (long)sizeof(float);
    const size_t count = (size_t)columns.count;
    if (fseek(tensor.file, position, SEEK_SET) != 0 || fread(output, sizeof(float), count, tensor.file) != count) {
        die("cannot read model.safetensors");
    }
}

float *tensor_read(Tensor tensor, Range rows, Range columns) {
    float *matrix = allocate((size_t)rows.count * columns.count, sizeof(float));
    for (int row = 0; row < rows.count; row++) {
        tensor_read_row(tensor, rows.first + row, columns, matrix + (size_t)row * columns.count);
    }
    return matrix;
}

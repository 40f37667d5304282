#include "safetensors.h"

#include <stdint.h>
#include <string.h>

#include "json.h"
#include "util.h"

Safetensors safetensors_open(const char *folder) {
    Safetensors source = {.file = open_in(folder, "model.safetensors")};
    uint64_t length = 0;
    if (fread(&length, sizeof length, 1, source.file) != 1 || length > 100 << 20)
        die("model.safetensors is not a safetensors file; if it is a Git LFS pointer, fetch the real one");
    source.header = allocate(length + 1, 1);
    if (fread(source.header, 1, length, source.file) != length) die("model.safetensors is cut short");
    source.data_start = ftell(source.file);
    fseek(source.file, 0, SEEK_END);
    source.data_size = ftell(source.file) - source.data_start;
    return source;
}

Tensor safetensors_find(const Safetensors *source, int layer, const char *name, int rows, int columns) {
    /* Files saved with the language-model head have this in front of every name. */
    char prefixed[128] = "transformer.", *plain = prefixed + strlen(prefixed);
    if (layer < 0) snprintf(plain, 100, "%s", name);
    else snprintf(plain, 100, "h.%d.%s", layer, name);
    const char *entry = json_find(source->header, plain);
    if (!entry && !(entry = json_find(source->header, prefixed))) die("model.safetensors has no tensor %s", plain);

    const char *type = json_find(entry, "dtype"), *shape = json_first(json_find(entry, "shape"));
    if (!type || strncmp(type, "\"F32\"", 5) != 0) die("%s is not float32", plain);
    const char *last = json_next(shape) ? json_next(shape) : shape;
    if (json_number(last) != columns || (last == shape ? 1 : json_number(shape)) != rows || json_next(last))
        die("%s does not have the shape that config.json implies, %d by %d", plain, rows, columns);
    double offset = json_number(json_first(json_find(entry, "data_offsets")));
    if (offset < 0 || offset + 4.0 * rows * columns > (double)source->data_size) die("model.safetensors is cut short");
    return (Tensor){source->file, source->data_start + (long)offset, columns};
}

void tensor_read_row(Tensor tensor, int row, Range columns, float *into) {
    long at = tensor.start + ((long)row * tensor.columns + columns.first) * (long)sizeof(float);
    size_t count = (size_t)columns.count;
    if (fseek(tensor.file, at, SEEK_SET) != 0 || fread(into, sizeof(float), count, tensor.file) != count)
        die("cannot read model.safetensors");
}

float *tensor_read(Tensor tensor, Range rows, Range columns) {
    float *matrix = allocate((size_t)rows.count * columns.count, sizeof(float));
    for (int row = 0; row < rows.count; row++)
        tensor_read_row(tensor, rows.first + row, columns, matrix + (size_t)row * columns.count);
    return matrix;
}

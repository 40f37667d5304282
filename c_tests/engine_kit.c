/* The headers of placement and traces, as an engine uses them. Each rank does the same, alone. */
#define _POSIX_C_SOURCE 200809L
#include <ds4_layer_pack.h>
#include <unistd.h>

#include "check.h"

static void placement(void) {
    const size_t bytes[6] = {4, 3, 3, 10, 25, 1}, gib = (size_t)1 << 30;
    const size_t used[2] = {10 * gib, 10 * gib}, budgets[2] = {20 * gib, 20 * gib};
    const int packed[6] = {0, 0, 0, 1, DS4_LAYER_PACK_CPU, DS4_LAYER_PACK_CPU};
    ds4_layer_pack_config config = {{10, 10}, 2};
    int devices[6];
    char text[256] = "";
    CHECK(sizeof config == 136 && ds4_compute_layer_placement(bytes, 6, &config, devices) == 0);
    CHECK(memcmp(devices, packed, sizeof packed) == 0);
    FILE *out = fmemopen(text, sizeof text, "w");
    ds4_layer_pack_print(out, devices, 6, 4, NULL, used, budgets, 2);
    fclose(out);
    CHECK(strcmp(text, "multi-GPU layout:\n"
                       "  GPU0: layers 0-1 + embedding  (10.0 / 20.0 GB)\n"
                       "  GPU1: layer 2  (10.0 / 20.0 GB)\n"
                       "  CPU : layer 3 + output head\n") == 0);
    OK(gxclPlanPlacement(bytes + 3, NULL, 3, config.gpu_budget_bytes, NULL, 2, devices));
    CHECK(devices[0] == 0 && devices[1] == GXCL_PLACEMENT_CPU && devices[2] == 1);
}

static void traces(void) {
    char folder[] = "/tmp/gxcl-test-XXXXXX", path[64];
    const float values[6] = {1, 2, 3, 4, 5, 6};
    float copy[6];
    size_t shape[2] = {2, 3}, count, input;
    uint64_t first;
    gxclTraceWriter_t writer, again;
    gxclTrace_t trace;
    gxclTraceRecord_t record;
    CHECK(mkdtemp(folder));
    snprintf(path, sizeof path, "%s/t.mtrc", folder);

    gxclTensor_t tensor = {"const", NULL, values, gxclFloat32, shape, 2, NULL, 0};
    OK(gxclTraceWriterCreate(&writer, path));
    FAILS(gxclTraceWriterCreate(&again, path), gxclInvalidArgument, "exists");
    OK(gxclTraceWrite(writer, &tensor, &first));
    tensor.operation = "cast", tensor.name = "x", tensor.datatype = gxclBfloat16, tensor.inputs = &first, tensor.nInputs = 1;
    OK(gxclTraceWrite(writer, &tensor, NULL));
    first = 9;
    FAILS(gxclTraceWrite(writer, &tensor, NULL), gxclInvalidArgument, "no earlier record");
    OK(gxclTraceWriterDestroy(writer));

    OK(gxclTraceOpen(&trace, path, &count, NULL));
    shape[0] = shape[1] = 0;
    OK(gxclTraceGetRecord(trace, 1, &record, shape, 2));
    CHECK(count == 2 && record.valueType == 0x202 && record.datatype == gxclBfloat16 && record.bytes == 12);
    CHECK(record.nDims == 2 && shape[1] == 3 && record.nameBytes == 15 && !memcmp(record.name, "x type=bfloat16", 15));
    OK(gxclTraceGetInput(trace, 1, 0, &input));
    OK(gxclTraceRead(trace, input, copy, 6, gxclFloat32));
    CHECK(memcmp(copy, values, sizeof values) == 0);
    FAILS(gxclTraceRead(trace, 0, copy, 6, gxclInt32), gxclInvalidArgument, "holds float32, not int32");
    FAILS(gxclTraceRead(trace, 0, copy, 5, gxclFloat32), gxclInvalidArgument, "room for 5");
    FAILS(gxclTraceGetRecord(trace, 2, &record, NULL, 0), gxclInvalidArgument, "out of range");
    OK(gxclTraceClose(trace));
    FAILS(gxclTraceClose(trace), gxclInvalidArgument, "freed");

    int is_cut;
    CHECK(truncate(path, 100) == 0);
    FAILS(gxclTraceOpen(&trace, path, &count, NULL), gxclInvalidArgument, "cut short in record 1");
    OK(gxclTraceOpen(&trace, path, &count, &is_cut));
    CHECK(count == 1 && is_cut);
    OK(gxclTraceClose(trace));
    CHECK(remove(path) == 0 && remove(folder) == 0);
}

int main(void) {
    placement();
    traces();
    return 0;
}

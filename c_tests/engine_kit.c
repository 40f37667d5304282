/* Tests the calls for placement and traces, as an inference engine uses them. The ranks do not communicate. */
#define _POSIX_C_SOURCE 200809L
#include <ds4_layer_pack.h>
#include <unistd.h>

#include "check.h"

static const float VALUES[6] = {1, 2, 3, 4, 5, 6};

static void test_ds4_packer(void) {
    /* The entries are the embedding, four layers and the output head. */
    enum { ENTRIES = 6, LAYERS = 4, GPUS = 2 };
    const size_t entry_bytes[ENTRIES] = {4, 3, 3, 10, 25, 1};
    const int expected[ENTRIES] = {0, 0, 0, 1, DS4_LAYER_PACK_CPU, DS4_LAYER_PACK_CPU};
    const ds4_layer_pack_config config = {{10, 10}, GPUS};
    int devices[ENTRIES];
    CHECK(sizeof config == 136);
    CHECK(ds4_compute_layer_placement(entry_bytes, ENTRIES, &config, devices) == 0);
    CHECK(memcmp(devices, expected, sizeof expected) == 0);

    const size_t gib = (size_t)1 << 30;
    const size_t used[GPUS] = {10 * gib, 10 * gib};
    const size_t budgets[GPUS] = {20 * gib, 20 * gib};
    char text[256] = "";
    FILE *out = fmemopen(text, sizeof text, "w");
    ds4_layer_pack_print(out, devices, ENTRIES, LAYERS, NULL, used, budgets, GPUS);
    fclose(out);
    CHECK(strcmp(text, "multi-GPU layout:\n"
                       "  GPU0: layers 0-1 + embedding  (10.0 / 20.0 GB)\n"
                       "  GPU1: layer 2  (10.0 / 20.0 GB)\n"
                       "  CPU : layer 3 + output head\n") == 0);
}

static void test_planner_leaves_only_the_oversized_entry_on_the_cpu(void) {
    const size_t entry_bytes[3] = {10, 25, 1};
    const size_t budgets[2] = {10, 10};
    int devices[3];
    OK(gxclPlanPlacement(entry_bytes, NULL, 3, budgets, NULL, 2, devices));
    CHECK(devices[0] == 0 && devices[1] == GXCL_PLACEMENT_CPU && devices[2] == 1);
}

/* Writes two records: the values as float32, and a bfloat16 tensor that has the first as its input. */
static void test_writing_a_trace(const char *path) {
    gxclTraceWriter_t writer;
    gxclTraceWriter_t second_writer;
    OK(gxclTraceWriterCreate(&writer, path));
    FAILS(gxclTraceWriterCreate(&second_writer, path), gxclInvalidArgument, "exists");

    const size_t shape[2] = {2, 3};
    uint64_t input_id;
    const gxclTensor_t constant = {"const", NULL, VALUES, gxclFloat32, shape, 2, NULL, 0};
    const gxclTensor_t cast = {"cast", "x", VALUES, gxclBfloat16, shape, 2, &input_id, 1};
    OK(gxclTraceWrite(writer, &constant, &input_id));
    OK(gxclTraceWrite(writer, &cast, NULL));
    input_id = 9;
    FAILS(gxclTraceWrite(writer, &cast, NULL), gxclInvalidArgument, "no earlier record");
    OK(gxclTraceWriterDestroy(writer));
}

static void test_reading_a_trace(const char *path) {
    gxclTrace_t trace;
    size_t record_count;
    OK(gxclTraceOpen(&trace, path, &record_count, NULL));
    CHECK(record_count == 2);

    /* The format has no code for bfloat16, so the record has that of uint16, and its name gives the type. */
    const uint64_t uint16_code = 0x202;
    const char *name = "x type=bfloat16";
    gxclTraceRecord_t record;
    size_t shape[2] = {0, 0};
    OK(gxclTraceGetRecord(trace, 1, &record, shape, 2));
    CHECK(record.valueType == uint16_code && record.datatype == gxclBfloat16 && record.bytes == 12);
    CHECK(record.nDims == 2 && shape[1] == 3);
    CHECK(record.nameBytes == strlen(name) && memcmp(record.name, name, record.nameBytes) == 0);

    size_t input;
    float copy[6];
    OK(gxclTraceGetInput(trace, 1, 0, &input));
    OK(gxclTraceRead(trace, input, copy, 6, gxclFloat32));
    CHECK(memcmp(copy, VALUES, sizeof VALUES) == 0);

    FAILS(gxclTraceRead(trace, 0, copy, 6, gxclInt32), gxclInvalidArgument, "holds float32, not int32");
    FAILS(gxclTraceRead(trace, 0, copy, 5, gxclFloat32), gxclInvalidArgument, "room for 5");
    FAILS(gxclTraceGetRecord(trace, 2, &record, NULL, 0), gxclInvalidArgument, "out of range");
    OK(gxclTraceClose(trace));
    FAILS(gxclTraceClose(trace), gxclInvalidArgument, "freed");
}

static void test_reading_a_trace_that_is_cut_short(const char *path) {
    gxclTrace_t trace;
    size_t record_count;
    int is_cut;
    CHECK(truncate(path, 100) == 0);
    FAILS(gxclTraceOpen(&trace, path, &record_count, NULL), gxclInvalidArgument, "cut short in record 1");
    OK(gxclTraceOpen(&trace, path, &record_count, &is_cut));
    CHECK(record_count == 1 && is_cut);
    OK(gxclTraceClose(trace));
}

int main(void) {
    test_ds4_packer();
    test_planner_leaves_only_the_oversized_entry_on_the_cpu();

    char folder[] = "/tmp/gxcl-test-XXXXXX";
    char path[64];
    CHECK(mkdtemp(folder));
    snprintf(path, sizeof path, "%s/t.mtrc", folder);
    test_writing_a_trace(path);
    test_reading_a_trace(path);
    test_reading_a_trace_that_is_cut_short(path);
    CHECK(remove(path) == 0 && remove(folder) == 0);
    return 0;
}

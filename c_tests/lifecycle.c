/* Tests ids, configs, queries and errors, through the header, on three ranks. */
#include <limits.h>

#include "check.h"

enum { RANKS = 3 };

static gxclComm_t world;
static int rank;

static void test_layouts_are_nccls(void) {
    CHECK(sizeof(gxclUniqueId) == 128);
    CHECK(sizeof(gxclConfig_t) == 120 && offsetof(gxclConfig_t, blocking) == 16);
    CHECK(sizeof(gxclResult_t) == 4 && sizeof(gxclDataType_t) == 4 && sizeof(gxclRedOp_t) == 4);
    CHECK(GXCL_CONFIG_UNDEF_INT == INT_MIN);
}

static void test_types_have_the_widths_that_their_names_say(void) {
    const struct {
        gxclDataType_t type;
        size_t bytes;
    } types[] = {
        {gxclChar, 1},           {gxclUint8, 1},          {gxclInt16, 2},          {gxclUint16, 2},
        {gxclInt32, 4},          {gxclUint32, 4},         {gxclInt64, 8},          {gxclUint64, 8},
        {gxclHalf, 2},           {gxclBfloat16, 2},       {gxclFloat32, 4},        {gxclDouble, 8},
        {gxclComplex64, 8},      {gxclComplex128, 16},    {gxclBool, 1},           {gxclFloat8e4m3, 1},
        {gxclFloat8e5m2, 1},     {gxclFloat8e4m3fnuz, 1}, {gxclFloat8e5m2fnuz, 1}, {gxclFloat8e8m0fnu, 1},
        {gxclFloat4e2m1fnx2, 1},
    };
    gxclComm_t alone;
    OK(gxclCommInitAll(&alone, 1, NULL));
    for (size_t i = 0; i < sizeof types / sizeof *types; i++) {
        /* With one rank, an all-gather copies one element of the text. */
        char copy[32] = {0};
        OK(gxclAllGather("more than sixteen letters", copy, 1, types[i].type, alone, NULL));
        CHECK(strlen(copy) == types[i].bytes);
    }
    OK(gxclCommAbort(alone));
}

static void test_queries(void) {
    int version;
    OK(gxclGetVersion(&version));
    CHECK(version == GXCL_VERSION_CODE);
    CHECK(strstr(gxclGetErrorString(gxclTimeout), "timeout"));

    int device;
    OK(gxclCommCuDevice(world, &device));
    CHECK(device == -1);
}

static void test_sha256(void) {
    uint8_t digest[32];
    OK(gxclSha256("abc", 3, digest));
    CHECK(memcmp(digest, "\xba\x78\x16\xbf", 4) == 0 && memcmp(digest + 28, "\xf2\x00\x15\xad", 4) == 0);
    OK(gxclSha256(NULL, 0, digest));
    CHECK(memcmp(digest, "\xe3\xb0\xc4\x42", 4) == 0);
    CHECK(gxclSha256(NULL, 1, digest) == gxclInvalidArgument);
    CHECK(gxclSha256("abc", 3, NULL) == gxclInvalidArgument);
}

/* Every rank makes an id, and all use that of rank 1. */
static gxclUniqueId shared_id(void) {
    gxclUniqueId id;
    OK(gxclGetUniqueId(&id));
    OK(gxclBcast(&id, sizeof id, gxclChar, 1, world, NULL));
    return id;
}

static void test_split_and_errors(void) {
    gxclComm_t reversed;
    OK(gxclCommInitRank(&reversed, RANKS, shared_id(), RANKS - 1 - rank));

    gxclConfig_t config = GXCL_CONFIG_INITIALIZER;
    gxclComm_t child = GXCL_COMM_NULL;
    OK(gxclCommSplit(reversed, rank == 0 ? GXCL_SPLIT_NOCOLOR : 0, 0, &child, &config));
    CHECK((child == GXCL_COMM_NULL) == (rank == 0));
    /* No rank makes the parent fail while another is still in the split. */
    OK(gxclBarrier(world, NULL));

    float values[2] = {0, 0};
    const size_t mismatched_count = rank == 0 ? 2 : 1;
    FAILS(gxclAllReduce(values, values, 2, gxclFloat, gxclBitOr, reversed, NULL), gxclInvalidArgument, "no meaning");
    FAILS(gxclAllReduce(values, values, mismatched_count, gxclFloat, gxclSum, reversed, NULL), gxclInvalidUsage,
          "count 2");
    OK(gxclCommAbort(reversed));
    FAILS(gxclBarrier(reversed, NULL), gxclInvalidArgument, "destroyed");
    OK(gxclCommDestroy(child));
}

static void test_non_blocking_init(void) {
    gxclConfig_t config = GXCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    gxclComm_t comm;
    gxclResult_t status = gxclCommInitRankConfig(&comm, RANKS, shared_id(), rank, &config);
    CHECK(status == gxclSuccess || status == gxclInProgress);
    do {
        OK(gxclCommGetAsyncError(comm, &status));
    } while (status == gxclInProgress);
    OK(status);
    OK(gxclBarrier(world, NULL));
    OK(gxclCommDestroy(comm));
}

/* The later finalize, at exit, would be refused if this one had taken effect. */
static void test_a_finalize_in_a_refused_group_has_no_effect(void) {
    OK(gxclGroupStart());
    OK(gxclCommFinalize(world));
    CHECK(gxclBarrier(NULL, NULL) == gxclInvalidArgument);
    CHECK(gxclGroupEnd() == gxclInvalidArgument);
}

/* Exit handlers run after the thread's own destructors, and must not call exit() as OK does. */
static void finalize_in_a_group_at_exit(void) {
    if (gxclGroupStart() != gxclSuccess) _Exit(1);
    if (gxclCommFinalize(world) != gxclSuccess) _Exit(1);
    if (gxclGroupEnd() != gxclSuccess) _Exit(1);
    if (gxclCommDestroy(world) != gxclSuccess) _Exit(1);
}

int main(void) {
    CHECK(*gxclGetLastError(NULL) == '\0');
    test_layouts_are_nccls();
    test_types_have_the_widths_that_their_names_say();

    OK(gxclCommInitFromEnv(&world));
    OK(gxclCommUserRank(world, &rank));
    test_queries();
    test_sha256();
    test_split_and_errors();
    test_non_blocking_init();
    test_a_finalize_in_a_refused_group_has_no_effect();
    CHECK(atexit(finalize_in_a_group_at_exit) == 0);
    return 0;
}

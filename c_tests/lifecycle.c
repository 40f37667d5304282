/* Ids, configs, queries and errors, through the header, at three ranks. */
#include <limits.h>

#include "check.h"

static gxclResult_t settled(gxclComm_t comm) {
    gxclResult_t status = gxclInProgress;
    while (status == gxclInProgress) OK(gxclCommGetAsyncError(comm, &status));
    return status;
}

static void layouts_are_nccls(void) {
    CHECK(sizeof(gxclUniqueId) == 128 && sizeof(gxclConfig_t) == 120 && offsetof(gxclConfig_t, blocking) == 16);
    CHECK(sizeof(gxclResult_t) == 4 && sizeof(gxclDataType_t) == 4 && sizeof(gxclRedOp_t) == 4);
    CHECK(GXCL_CONFIG_UNDEF_INT == INT_MIN);
}

/* The header's own types have the widths that their names say. */
static void types_have_their_widths(void) {
    const struct { gxclDataType_t type; size_t bytes; } types[] = {
        {gxclChar, 1},    {gxclUint8, 1},  {gxclInt32, 4},     {gxclUint32, 4},      {gxclInt64, 8},
        {gxclUint64, 8},  {gxclHalf, 2},   {gxclFloat32, 4},   {gxclDouble, 8},      {gxclBfloat16, 2},
        {gxclBool, 1},    {gxclInt16, 2},  {gxclUint16, 2},    {gxclComplex64, 8},   {gxclComplex128, 16},
        {gxclFloat8e4m3, 1},     {gxclFloat8e5m2, 1},    {gxclFloat8e4m3fnuz, 1},
        {gxclFloat8e5m2fnuz, 1}, {gxclFloat8e8m0fnu, 1}, {gxclFloat4e2m1fnx2, 1}};
    gxclComm_t alone;
    OK(gxclCommInitAll(&alone, 1, NULL));
    for (size_t i = 0; i < sizeof types / sizeof *types; i++) {
        char copy[32] = {0};
        OK(gxclAllGather("more than sixteen letters", copy, 1, types[i].type, alone, NULL));
        CHECK(strlen(copy) == types[i].bytes);
    }
    OK(gxclCommAbort(alone));
}

static gxclComm_t world;

static void finalize_at_exit(void) {
    if (gxclGroupStart() || gxclCommFinalize(world) || gxclGroupEnd() || gxclCommDestroy(world)) _Exit(1);
}

int main(void) {
    gxclConfig_t config = GXCL_CONFIG_INITIALIZER;
    gxclComm_t second, third, child = GXCL_COMM_NULL;
    gxclUniqueId ids[2];
    int rank, version, device;
    layouts_are_nccls();
    CHECK(*gxclGetLastError(NULL) == '\0');
    types_have_their_widths();
    OK(gxclGetVersion(&version));
    CHECK(version == GXCL_VERSION_CODE && strstr(gxclGetErrorString(gxclTimeout), "timeout"));

    OK(gxclCommInitFromEnv(&world));
    OK(gxclCommUserRank(world, &rank));
    OK(gxclCommCuDevice(world, &device));
    CHECK(device == -1);
    for (int i = 0; i < 2; i++) OK(gxclGetUniqueId(&ids[i]));
    OK(gxclBcast(ids, sizeof ids, gxclChar, 1, world, NULL));
    OK(gxclCommInitRank(&second, 3, ids[0], 2 - rank));
    OK(gxclCommSplit(second, rank == 0 ? GXCL_SPLIT_NOCOLOR : 0, 0, &child, &config));
    CHECK((child == GXCL_COMM_NULL) == (rank == 0));

    config.blocking = 0;
    gxclResult_t result = gxclCommInitRankConfig(&third, 3, ids[1], rank, &config);
    CHECK(result == gxclSuccess || result == gxclInProgress);
    OK(settled(third));

    float values[2] = {0, 0};
    FAILS(gxclAllReduce(values, values, 2, gxclFloat, gxclBitOr, second, NULL), gxclInvalidArgument, "no meaning");
    FAILS(gxclAllReduce(values, values, rank ? 1 : 2, gxclFloat, gxclSum, second, NULL), gxclInvalidUsage, "count 2");
    OK(gxclCommAbort(second));
    FAILS(gxclBarrier(second, NULL), gxclInvalidArgument, "destroyed");
    OK(gxclCommDestroy(third));
    OK(gxclCommDestroy(child));

    /* A finalize in a group that is refused has no effect. */
    OK(gxclGroupStart());
    OK(gxclCommFinalize(world));
    CHECK(gxclBarrier(NULL, NULL) == gxclInvalidArgument && gxclGroupEnd() == gxclInvalidArgument);
    return atexit(finalize_at_exit);
}

/* Tests the host's part of nccl_device.h: every call links, and refuses unless it is the query. The file compiles as C
 * and as C++, without CUDA. */
#define GXCL_NCCL_WITHOUT_CUDA
#include "nccl/client.h"
#include <nccl_device.h>

#define IS_REFUSED(call) FAILS(call, ncclInvalidUsage, "does not implement the device-side API")

static void test_properties(ncclComm_t comm) {
    ncclCommProperties_t properties = NCCL_COMM_PROPERTIES_INITIALIZER;
    properties.deviceApiSupport = true;
    properties.ginType = NCCL_GIN_TYPE_PROXY;
    OK(ncclCommQueryProperties(comm, &properties));
    CHECK(properties.rank == 1 && properties.nRanks == 2 && properties.nLsaTeams == 2);
    CHECK(!properties.deviceApiSupport && properties.ginType == NCCL_GIN_TYPE_NONE);
}

static void test_teams(ncclComm_t comm) {
    const ncclTeam_t world = ncclTeamWorld(comm);
    CHECK(world.nRanks == 0 && ncclTeamLsa(comm).nRanks == 0 && ncclTeamRail(comm).nRanks == 0);
    CHECK(ncclTeamCft(comm, NCCL_CFT_TEAM_FLAT).nRanks == 0 && ncclTeamCftMultimem(comm).nRanks == 0);
    CHECK(ncclTeamRankToWorld(comm, world, 0) == -1 && ncclTeamRankToLsa(comm, world, 0) == -1);
}

static void test_device_communicator(ncclComm_t comm) {
    ncclDevResourceRequirements_t resource;
    ncclLsaBarrierHandle_t lsa_barrier;
    ncclGinBarrierHandle_t gin_barrier;
    ncclLLA2AHandle_t all_to_all;
    IS_REFUSED(ncclLsaBarrierCreateRequirement(ncclTeamLsa(comm), 1, &lsa_barrier, &resource));
    IS_REFUSED(ncclGinBarrierCreateRequirement(comm, ncclTeamRail(comm), 1, &gin_barrier, &resource));
    IS_REFUSED(ncclLLA2ACreateRequirement(1, 1, &all_to_all, &resource));
    CHECK(ncclLLA2ACalcSlots(1, 1) == -1);

    ncclDevCommRequirements_t requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
    ncclDevComm_t device_comm;
    IS_REFUSED(ncclDevCommCreate(comm, &requirements, &device_comm));
    IS_REFUSED(ncclDevCommDestroy(comm, &device_comm));
}

static void test_addresses(ncclComm_t comm) {
    const ncclMultimemHandle_t multimem = {NULL};
    void *address;
    IS_REFUSED(ncclGetPeerDevicePointer(NULL, 0, 0, &address));
    IS_REFUSED(ncclGetLsaDevicePointer(NULL, 0, 0, &address));
    IS_REFUSED(ncclGetMultimemDevicePointer(NULL, 0, multimem, &address));
    IS_REFUSED(ncclGetLsaMultimemDevicePointer(NULL, 0, &address));

    ncclCftLeId id;
    size_t offset;
    IS_REFUSED(ncclGetPeerDeviceLeInfo(NULL, 0, 0, &id, &offset));
    IS_REFUSED(ncclGetMultimemDeviceLeInfo(NULL, 0, &id, &offset));
    IS_REFUSED(ncclGetCftDeviceLeInfo(NULL, 0, 0, ncclTeamWorld(comm), &id, &offset));
}

int main(void) {
    ncclComm_t comms[2];
    OK(ncclCommInitAll(comms, 2, NULL));
    test_properties(comms[1]);
    test_teams(comms[1]);
    test_device_communicator(comms[1]);
    test_addresses(comms[1]);
    OK(ncclCommDestroy(comms[0]));
    OK(ncclCommDestroy(comms[1]));
    return 0;
}

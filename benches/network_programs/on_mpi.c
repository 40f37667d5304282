/* MPI ends the job itself if a call fails. */
#include "backend.h"

#include <mpi.h>

#define WORLD MPI_COMM_WORLD

void start(void) {
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
}

void finish(void) { MPI_Finalize(); }

void share(double value, double *all) { MPI_Allgather(&value, 1, MPI_DOUBLE, all, 1, MPI_DOUBLE, WORLD); }

void collective(Op op, void *input, void *output, size_t bytes, int root) {
    int count = (int)(bytes / 4), block = count / ranks;
    switch (op) {
    case ALL_REDUCE: MPI_Allreduce(input, output, count, MPI_FLOAT, MPI_SUM, WORLD); break;
    case ALL_GATHER: MPI_Allgather(input, block, MPI_FLOAT, output, block, MPI_FLOAT, WORLD); break;
    case REDUCE_SCATTER: MPI_Reduce_scatter_block(input, output, block, MPI_FLOAT, MPI_SUM, WORLD); break;
    case ALL_TO_ALL: MPI_Alltoall(input, block, MPI_FLOAT, output, block, MPI_FLOAT, WORLD); break;
    case BROADCAST: MPI_Bcast(output, count, MPI_FLOAT, root, WORLD); break;
    case REDUCE: MPI_Reduce(input, output, count, MPI_FLOAT, MPI_SUM, root, WORLD); break;
    case GATHER: MPI_Gather(input, block, MPI_FLOAT, output, block, MPI_FLOAT, root, WORLD); break;
    case SCATTER: MPI_Scatter(input, block, MPI_FLOAT, output, block, MPI_FLOAT, root, WORLD); break;
    default: die("this operation is not timed on MPI");
    }
}

void send_to(int peer, const void *data, size_t bytes) { MPI_Send(data, (int)bytes, MPI_BYTE, peer, 0, WORLD); }

void receive_from(int peer, void *data, size_t bytes) {
    MPI_Recv(data, (int)bytes, MPI_BYTE, peer, 0, WORLD, MPI_STATUS_IGNORE);
}

// One rank of a job that uses NCCL without MPI. RANK and WORLD_SIZE place it, as under torchrun, or else Open MPI's variables.
// The arguments name the parts to run. For each call it prints what a profile must count: the function, the total size, and
// for a send its two ranks. It needs only the driver API, so it runs on real GPUs too.
#include <nccl.h>
#include <string.h>
#include <unistd.h>

#include "../../benches/peers/gpu.h"

#define REPEAT(times) for (int turn = 0; turn < (times); turn++)
#define STEPS(times) for (int step = 0; step < (times); step++, MUST_SYNCHRONIZE)
#define MUST_SYNCHRONIZE (cuStreamSynchronize(stream) ? exit(1) : (void)0)

static int rank, ranks, copies = 1;
static CUstream stream;
static ncclComm_t world;
static char *input, *output;

static int number(const char *name, const char *otherwise) { return atoi(getenv(name) ? getenv(name) : getenv(otherwise)); }

// The id travels in a file.
static ncclComm_t connect_all(const char *name, int members, int place) {
    char path[64], draft[64];
    snprintf(path, sizeof path, "nccl-id-%s", name), snprintf(draft, sizeof draft, "nccl-draft-%s", name);
    ncclUniqueId id;
    FILE *file;
    if (place == 0) {
        MUST(ncclGetUniqueId(&id));
        file = fopen(draft, "w");
        fwrite(&id, sizeof id, 1, file), fclose(file), rename(draft, path);
    }
    while (!(file = fopen(path, "r"))) usleep(1000);
    MUST(fread(&id, sizeof id, 1, file) != 1);
    ncclComm_t comm;
    const ncclResult_t connecting = ncclCommInitRank(&comm, members, id, place);
    if (place == 0) unlink(path);
    MUST(connecting);
    return comm;
}

// A captured call counts once for each launch of its graph.
static void made(const char *function, size_t bytes) { REPEAT(copies) printf("%s %zu\n", function, bytes); }

static void all_reduce(size_t floats, ncclComm_t comm) {
    MUST(ncclAllReduce(input, output, floats, ncclFloat, ncclSum, comm, stream));
    made("ncclAllReduce", 4 * floats);
}
static void broadcast(size_t doubles, int root) {
    MUST(ncclBroadcast(input, output, doubles, ncclDouble, root, world, stream));
    made("ncclBroadcast", 8 * doubles);
}
static void send(size_t floats, int peer) {
    MUST(ncclSend(input, floats, ncclFloat, peer, world, stream));
    REPEAT(copies) printf("ncclSend %zu %d %d\n", 4 * floats, rank, peer);
}
static void receive(size_t floats, int peer) {
    MUST(ncclRecv(output, floats, ncclFloat, peer, world, stream));
    made("ncclRecv", 4 * floats);
}

static void collectives(void) {
    STEPS(20) all_reduce(1024, world);
    STEPS(3) all_reduce(1 << 18, world);
    STEPS(5) {
        MUST(ncclAllGather(input, output, 1000, ncclBfloat16, world, stream));
        made("ncclAllGather", 2000 * ranks);
    }
    STEPS(6) {
        MUST(ncclReduceScatter(input, output, 3000, ncclHalf, ncclSum, world, stream));
        made("ncclReduceScatter", 6000 * ranks);
    }
    STEPS(8) {
        MUST(ncclReduce(input, output, 700, ncclInt64, ncclMax, 0, world, stream));
        made("ncclReduce", 5600);
    }
}

static void broadcasts(void) {
    STEPS(7) broadcast(500, ranks - 1);
    STEPS(4) {
        MUST(ncclGroupStart());
        for (int root = 0; root < ranks; root++) broadcast(100 + root, root);
        MUST(ncclGroupEnd());
    }
}

// As a framework coalesces its buckets.
static void groups(void) {
    STEPS(20) {
        MUST(ncclGroupStart());
        REPEAT(8) all_reduce(512, world);
        MUST(ncclGroupEnd());
    }
}

// A ring, an all-to-all, and a send by itself.
static void sends(void) {
    STEPS(9) {
        MUST(ncclGroupStart());
        send(2048, (rank + 1) % ranks), receive(2048, (rank + ranks - 1) % ranks);
        MUST(ncclGroupEnd());
    }
    STEPS(4) {
        MUST(ncclGroupStart());
        for (int peer = 0; peer < ranks; peer++) send(65536, peer), receive(65536, peer);
        MUST(ncclGroupEnd());
    }
    STEPS(2) if (rank < 2) (rank ? receive : send)(300, !rank);
}

static void graph_of(void (*calls)(void)) {
    CUgraph graph;
    CUgraphExec executable;
    // NCCL connects at the first call, which it cannot do in a capture.
    STEPS(1) calls();
    MUST(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    copies = 10, calls(), copies = 1;
    MUST(cuStreamEndCapture(stream, &graph));
    MUST(cuGraphInstantiateWithFlags(&executable, graph, 0));
    STEPS(10) MUST(cuGraphLaunch(executable, stream));
    cuGraphExecDestroy(executable), cuGraphDestroy(graph);
}
static void four_all_reduces(void) { REPEAT(4) all_reduce(768, world); }
static void one_broadcast(void) { broadcast(333, 0); }
static void graph(void) { graph_of(four_all_reduces); }
static void captured_broadcast(void) { graph_of(one_broadcast); }

// From 2.27 on.
static void windows(void) {
    char *const plain[] = {input, output};
    ncclWindow_t handles[2];
    REPEAT(2) {
        void **buffer = (void **)(turn ? &output : &input);
        MUST(ncclMemAlloc(buffer, 2 << 20));
        MUST(ncclCommWindowRegister(world, *buffer, 2 << 20, &handles[turn], NCCL_WIN_COLL_SYMMETRIC));
    }
    STEPS(12) all_reduce(256, world);
    input = plain[0], output = plain[1];
}

static void straggler(void) {
    STEPS(20) usleep(rank == 1 ? 50000 : 0), all_reduce(1024, world);
}

// As DDP broadcasts its buffers before each step. The others wait there for rank 0, and then reach the all-reduce with it.
static void late_root(void) {
    STEPS(20) usleep(rank == 0 ? 50000 : 0), broadcast(100, 0), all_reduce(1024, world);
}

// A healthy pipeline whose last stage is by far the longest. Each step ends with a collective of all stages.
static void pipeline(void) {
    STEPS(15) {
        if (rank > 0) receive(4096, rank - 1), MUST_SYNCHRONIZE;
        usleep(rank == ranks - 1 ? 50000 : 1000);
        if (rank < ranks - 1) send(4096, rank + 1);
        all_reduce(1, world);
    }
}

// Four ranks in two tensor-parallel and two data-parallel pairs. Rank 1 is late, and so makes rank 0 late for rank 2.
static void pairs(void) {
    const ncclComm_t tensor = connect_all(rank / 2 ? "t1" : "t0", 2, rank % 2), data = connect_all(rank % 2 ? "d1" : "d0", 2, rank / 2);
    STEPS(20) usleep(rank == 1 ? 80000 : 0), all_reduce(1024, tensor), all_reduce(4096, data);
    ncclCommDestroy(tensor), ncclCommDestroy(data);
}

// Rank 0 waits for a message that rank 1 sends only once the file `go` is there.
static void hang(void) {
    STEPS(1) (rank ? send : receive)(4096, !rank);
    while (rank && access("go", F_OK)) usleep(200000);
    STEPS(1) (rank ? send : receive)(4096, !rank);
}

int main(int argc, char **argv) {
    static const struct { const char *name; void (*run)(void); } parts[] = {
        {"collectives", collectives}, {"broadcasts", broadcasts}, {"groups", groups},       {"sends", sends},
        {"graph", graph},             {"windows", windows},       {"straggler", straggler}, {"pipeline", pipeline},
        {"late-root", late_root},
        {"pairs", pairs},             {"hang", hang},             {"captured-broadcast", captured_broadcast}};
    // The ranks share their output, and a line must arrive whole.
    setlinebuf(stdout);
    rank = number("RANK", "OMPI_COMM_WORLD_RANK"), ranks = number("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE");
    stream = open_gpu(rank);
    void *pinned;
    input = (char *)ones(1 << 20, stream, &pinned), output = (char *)ones(1 << 20, stream, &pinned);
    world = connect_all("world", ranks, rank);
    for (int argument = 1; argument < argc; argument++) {
        size_t part = 0;
        while (strcmp(parts[part].name, argv[argument])) MUST(++part == sizeof parts / sizeof *parts);
        parts[part].run();
    }
    MUST(ncclCommDestroy(world));
}

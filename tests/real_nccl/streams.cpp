// The streams, events and graphs of libcuda.so.1. One thread runs all of a process's work, in the order in which it came.
// That is an order that the real driver could choose, so waiting for an event costs nothing.
#include <sys/prctl.h>
#include <unistd.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

#include "runtime.h"

using namespace standin;

struct CUgraph_st {
    std::vector<Work> work;
    // NCCL frees a captured call's plan when the last graph that has it goes.
    std::vector<std::shared_ptr<void>> user_objects;
};
struct CUgraphExec_st : CUgraph_st {};
struct CUuserObject_st { std::shared_ptr<void> object; };

// The streams that take part in one capture share this.
struct Capture {
    unsigned long long id;
    CUgraph graph;
};

struct CUstream_st {
    std::shared_ptr<Capture> capture;
    // The number of its latest work.
    uint64_t latest = 0;

    CUgraph graph() const { return capture ? capture->graph : nullptr; }
};

// Where a stream was, and when the GPU got there.
struct CUevent_st : CUstream_st { std::shared_ptr<uint64_t> time; };

namespace {

struct Queue {
    std::mutex lock;
    std::condition_variable has_changed;
    std::deque<Work> waiting;
    uint64_t added = 0, done = 0;

    Queue() { std::thread(&Queue::run, this).detach(); }

    void run() {
        prctl(PR_SET_TIMERSLACK, 1);
        for (std::unique_lock guard(lock);; done++, has_changed.notify_all()) {
            has_changed.wait(guard, [&] { return !waiting.empty(); });
            Work work = std::move(waiting.front());
            waiting.pop_front();
            guard.unlock();
            while (!work()) usleep(20);
            work = nullptr;
            guard.lock();
        }
    }
    uint64_t add(Work work) {
        const std::lock_guard guard(lock);
        waiting.push_back(std::move(work));
        return has_changed.notify_all(), ++added;
    }
    CUresult await(uint64_t number) {
        std::unique_lock guard(lock);
        return has_changed.wait(guard, [&] { return done >= number; }), CUDA_SUCCESS;
    }
    // A caller that spins would take a core from the work that it waits for.
    CUresult query(uint64_t number) {
        std::unique_lock guard(lock);
        return has_changed.wait_for(guard, std::chrono::microseconds(50), [&] { return done >= number; }) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
    }
};

Queue &queue() {
    static Queue &only = everlasting<Queue>();
    return only;
}

// The first few handles are names for the default stream.
CUstream_st &stream_of(CUstream stream) {
    static CUstream_st &default_stream = everlasting<CUstream_st>();
    return uintptr_t(stream) < 16 ? default_stream : *stream;
}

}  // namespace

uint64_t standin::gpu_time() { return std::chrono::system_clock::now().time_since_epoch() / std::chrono::nanoseconds(1); }

void standin::enqueue(CUstream handle, Work work) {
    CUstream_st &stream = stream_of(handle);
    if (stream.graph()) stream.graph()->work.push_back(std::move(work));
    else stream.latest = queue().add(std::move(work));
}

// Streams.

CUresult cuStreamCreate(CUstream *stream, unsigned) { return answer(stream, new CUstream_st); }
CUresult cuStreamSynchronize(CUstream stream) { return queue().await(stream_of(stream).latest); }
CUresult cuStreamQuery(CUstream stream) { return queue().query(stream_of(stream).latest); }

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) { return as_runtime(cuStreamCreate(stream, flags)); }
cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int) { return cudaStreamCreateWithFlags(stream, flags); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return as_runtime(cuStreamSynchronize(stream)); }
cudaError_t cudaStreamQuery(cudaStream_t stream) { return as_runtime(cuStreamQuery(stream)); }
cudaError_t cudaDeviceSynchronize() { return as_runtime(queue().await(queue().add([] { return true; }))); }
cudaError_t cudaStreamGetId(cudaStream_t stream, unsigned long long *id) { return as_runtime(answer(id, stream)); }
cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void *argument) {
    return enqueue(stream, [=] { return function(argument), true; }), cudaSuccess;
}

// Events.

CUresult cuEventCreate(CUevent *event, unsigned) { return answer(event, new CUevent_st); }
CUresult cuEventRecord(CUevent event, CUstream stream) {
    event->time = std::make_shared<uint64_t>();
    enqueue(stream, [time = event->time] { return *time = gpu_time(), true; });
    return static_cast<CUstream_st &>(*event) = stream_of(stream), CUDA_SUCCESS;
}
CUresult cuEventSynchronize(CUevent event) { return cuStreamSynchronize(event); }
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float *millis, CUevent start, CUevent end) { return answer(millis, (*end->time - *start->time) / 1e6); }

cudaError_t cudaEventCreate(cudaEvent_t *event) { return as_runtime(cuEventCreate(event, 0)); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned) { return cudaEventCreate(event); }
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) { return as_runtime(cuEventRecord(event, stream)); }
cudaError_t cudaEventQuery(cudaEvent_t event) { return cudaStreamQuery(event); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return cudaStreamSynchronize(event); }

// Waiting for an event of a capture joins that capture.
cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event, unsigned) {
    CUstream_st &stream = stream_of(handle);
    if (event->graph()) stream.capture = event->capture;
    else stream.latest = std::max(stream.latest, event->latest);
    return cudaSuccess;
}

// Graphs. One is a list of work, and so has no use for dependencies.

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
    static unsigned long long captures = 0;
    return stream->capture = std::make_shared<Capture>(Capture{++captures, new CUgraph_st}), CUDA_SUCCESS;
}
CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) { return answer(graph, std::exchange(stream->capture->graph, nullptr)); }
CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long) {
    return answer(executable, new CUgraphExec_st{*graph});
}
CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    for (const Work &work : executable->work) enqueue(stream, work);
    return CUDA_SUCCESS;
}
CUresult cuGraphDestroy(CUgraph graph) { return delete graph, CUDA_SUCCESS; }
CUresult cuGraphExecDestroy(CUgraphExec executable) { return delete executable, CUDA_SUCCESS; }

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus *status) {
    return as_runtime(answer(status, stream_of(stream).graph() ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone));
}
cudaError_t cudaStreamGetCaptureInfo_v3(cudaStream_t stream, cudaStreamCaptureStatus *status, unsigned long long *id, cudaGraph_t *graph,
                                        const cudaGraphNode_t **nodes, const cudaGraphEdgeData **edges, size_t *node_count) {
    static const cudaGraphNode_t any_node = cudaGraphNode_t(1);
    if (id && stream_of(stream).graph()) *id = stream_of(stream).capture->id;
    if (graph) *graph = stream_of(stream).graph();
    if (nodes) *nodes = &any_node;
    if (edges) *edges = nullptr;
    if (node_count) *node_count = 1;
    return cudaStreamIsCapturing(stream, status);
}
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus *status, unsigned long long *id, cudaGraph_t *graph,
                                     const cudaGraphNode_t **nodes, size_t *node_count) {
    return cudaStreamGetCaptureInfo_v3(stream, status, id, graph, nodes, nullptr, node_count);
}
cudaError_t cudaGraphAddHostNode(cudaGraphNode_t *, cudaGraph_t graph, const cudaGraphNode_t *, size_t, const cudaHostNodeParams *host) {
    return graph->work.push_back([host = *host] { return host.fn(host.userData), true; }), cudaSuccess;
}
cudaError_t cudaUserObjectCreate(cudaUserObject_t *object, void *pointer, cudaHostFn_t destroy, unsigned, unsigned) {
    return as_runtime(answer(object, new CUuserObject_st{{pointer, destroy}}));
}
cudaError_t cudaGraphRetainUserObject(cudaGraph_t graph, cudaUserObject_t object, unsigned, unsigned) {
    graph->user_objects.push_back(object->object);
    return delete object, cudaSuccess;
}

DOES_NOTHING(cuStreamDestroy_v2)
DOES_NOTHING(cuEventDestroy_v2)
DOES_NOTHING(cudaStreamDestroy)
DOES_NOTHING(cudaEventDestroy)
DOES_NOTHING(cudaThreadExchangeStreamCaptureMode)
DOES_NOTHING(cudaGraphAddDependencies)
DOES_NOTHING(cudaGraphAddDependencies_v2)
DOES_NOTHING(cudaGraphAddEmptyNode)
DOES_NOTHING(cudaGraphAddEventRecordNode)
DOES_NOTHING(cudaGraphAddEventWaitNode)
DOES_NOTHING(cudaStreamUpdateCaptureDependencies)
DOES_NOTHING(cudaStreamUpdateCaptureDependencies_v2)

// Streams and events.
#include "tests/stand_in/machine.h"

using namespace telemat::stand_in;

cudaError_t cudaDeviceGetStreamPriorityRange(int* lowest, int* highest) {
  return call([&](Machine&) {
    *lowest = 0;
    *highest = -5;
  });
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  return call([&](Machine& machine) {
    if (flags != cudaStreamNonBlocking) {
      machine.violations.emplace_back("a stream that waits for the default stream");
    }
    *stream = machine.streams.add({this_thread().gpu, machine.timeline.add_queue()});
  });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return call([&](Machine& machine) { machine.streams.remove(stream); });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return call([&](Machine& machine) {
    machine.timeline.finish(machine.timeline.push(machine.stream(stream).queue));
    require(machine.fault == cudaSuccess, machine.fault);
  });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return call([&](Machine& machine) {
    require(flags == 0, cudaErrorInvalidValue);
    const std::size_t queue = machine.stream(stream).queue;
    if (const auto record = machine.events.at(event)->record) {
      machine.timeline.push_wait(queue, record->moment);
    } else {
      machine.violations.emplace_back("a wait for an event that was never recorded");
    }
  });
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return call([&](Machine& machine) { *event = machine.events.add({this_thread().gpu}); });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return call([&](Machine& machine) { machine.events.remove(event); });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return call([&](Machine& machine) {
    const CUstream_st on = machine.stream(stream);
    require(machine.events.at(event)->gpu == on.gpu, cudaErrorInvalidResourceHandle);
    const auto record = std::make_shared<CUevent_st::Record>();
    Timeline& timeline = machine.timeline;
    record->moment =
        timeline.push(on.queue, [record, &timeline] { record->time = timeline.steps_run(); });
    event->record = record;
  });
}

/// Pending work is not ready at the first query, and runs at the second.
cudaError_t cudaEventQuery(cudaEvent_t event) {
  return call([&](Machine& machine) {
    const auto record = machine.events.at(event)->record;
    if (record == nullptr) return;
    require(std::exchange(record->polled, true) || machine.timeline.has_run(record->moment.point),
            cudaErrorNotReady);
    machine.timeline.finish(record->moment);
    require(machine.fault == cudaSuccess, machine.fault);
  });
}

/// Each step takes a millisecond.
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return call([&](Machine& machine) {
    const auto first = machine.events.at(start)->record;
    const auto last = machine.events.at(end)->record;
    require(first && last && start->gpu == end->gpu, cudaErrorInvalidResourceHandle);
    const Timeline& timeline = machine.timeline;
    require(timeline.has_run(first->moment.point) && timeline.has_run(last->moment.point),
            cudaErrorNotReady);
    *milliseconds = static_cast<float>(last->time) - static_cast<float>(first->time);
  });
}

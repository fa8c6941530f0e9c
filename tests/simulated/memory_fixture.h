// What the tests of quotas, admission and spilling share. Sizes are in KiB.
#pragma once

#include "tests/simulated/fixture.h"

namespace telemat::testing {

inline SchedulerOptions spilling_up_to(std::size_t size_kib) {
  SchedulerOptions options = Rig::kSmallPools;
  options.spill_bytes = size_kib * kKiB;
  return options;
}

/// Bytes that differ with `seed` and from place to place, in rows of one KiB.
inline InlineTensor noise(std::int64_t size_kib, std::uint64_t seed = 0) {
  std::mt19937_64 random(seed);
  std::vector<std::int8_t> bytes(size_kib * kKiB);
  for (std::int8_t& byte : bytes) byte = static_cast<std::int8_t>(random());
  return tensor_of(bytes, {size_kib, 1024});
}

inline std::vector<std::byte> bytes_in(const InlineTensor& tensor) {
  return {tensor.bytes.begin(), tensor.bytes.end()};
}

inline std::int64_t sum_in(const InlineTensor& tensor) {
  const std::vector<std::int8_t> numbers = values_of<std::int8_t>(tensor.bytes);
  return std::accumulate(numbers.begin(), numbers.end(), std::int64_t{0});
}

inline std::int64_t sum_in(const Answer& answer) {
  return values_of<std::int64_t>(answer.bytes()).at(0);
}

inline void expect_refusal_says(const Answer& answer, std::string_view words) {
  const std::string message(answer.outcome.value().status().message());
  EXPECT_NE(message.find(words), std::string::npos) << message;
}

inline Task summing(const Held& held) { return task_of(Reduction{}, {held}); }
inline Task doubling(const Held& held) { return task_of(kAdd, {held, held}, kKept); }

/// Sums a broadcast of `rows` and a row of ones, which the reshape makes it store: a KiB a row.
inline Task working_on(decltype(Task::inputs)::value_type rows) {
  return {{std::move(rows), tensor_of(std::vector<std::int8_t>(1024, 1), {1024})},
          {{kAdd, {0, 1}}, {Reshape{{-1}}, {2}}, {Reduction{}, {3}}}};
}

inline InlineTensor column_of_zeros(std::int64_t rows) {
  return tensor_of(std::vector<std::int8_t>(rows), {rows, 1});
}

/// Holds that much while it runs, and a little more. It gives its size in bytes.
inline Task working_in(std::int64_t size_kib) { return working_on(column_of_zeros(size_kib)); }

inline Task by(Tenant tenant, Task task) {
  task.tenant = std::move(tenant);
  return task;
}

/// An upload that has opened, and sent nothing.
inline Held opened(Rig& rig, const InlineTensor& tensor, const Tenant& tenant = kRigTenant) {
  return {tensor.type, must(rig.scheduler().allocate(tenant, tensor.type))};
}

inline void fill(Rig& rig, const Held& held, const InlineTensor& tensor) {
  rig.send(held.value, tensor, {0, tensor.bytes.size()});
  rig.settle();
}

/// Keeps a few small jobs under way, so that memory is never all free, until `awaited` is answered
/// or a hundred have run. Gives their number.
inline int crowd_out(Rig& rig, const Answer& awaited, const Task& small) {
  int sent = 0;
  for (; sent < 100 && !awaited.outcome; ++sent) {
    rig.simulation().run_all();
    rig.submit(small);
  }
  return sent;
}

}  // namespace telemat::testing

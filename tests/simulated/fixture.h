// What the tests on simulated devices share.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <numeric>

#include "absl/strings/numbers.h"
#include "core/shape.h"
#include "tests/support/plain.h"
#include "tests/support/rig.h"

namespace telemat::testing {

inline constexpr std::size_t kKiB = 1024;
inline constexpr Placement kSharded{.shard = true};

/// TELEMAT_TEST_SEED moves a run to other seeds.
inline std::uint64_t first_seed() {
  std::uint64_t first = 0;
  if (const char* text = std::getenv("TELEMAT_TEST_SEED")) {
    EXPECT_TRUE(absl::SimpleAtoi(text, &first));
  }
  return first;
}

/// Small whole numbers in a pattern with a long period.
inline Plain pattern(Shape shape, DType dtype = DType::kFloat32) {
  std::vector<double> numbers(element_count(shape));
  for (std::size_t i = 0; i < numbers.size(); ++i)
    numbers[i] = static_cast<double>((i * i + i / 7) % 5) - 2;
  return Plain::of({dtype, std::move(shape)}, std::move(numbers));
}

/// A tensor of this many KiB, in rows of one.
inline InlineTensor kib(std::int64_t rows) { return pattern({rows, 256}).tensor(); }

inline constexpr ElementwiseOp kAdd = ElementwiseOp::kAdd;

inline Plain expected_of(const Operation& operation, const std::vector<Plain>& operands) {
  std::vector<ValueType> types;
  types.reserve(operands.size());
  for (const Plain& operand : operands) types.push_back({operand.type});
  return evaluate(operation, operands, must(infer(operation, types))).value();
}

/// One operation on all the inputs.
inline Task task_of(Operation operation, decltype(Task::inputs) inputs, Destination to = Reply{}) {
  Node node{std::move(operation), std::vector<std::size_t>(inputs.size())};
  std::iota(node.operands.begin(), node.operands.end(), 0);
  const std::size_t result = inputs.size();
  return {std::move(inputs), {std::move(node)}, {{result, std::move(to)}}};
}

inline Task on(std::uint32_t device, Task task) {
  task.device = device;
  return task;
}

inline std::vector<std::uint32_t> devices_of(const Held& held) {
  std::vector<std::uint32_t> devices;
  for (const Extent& extent : held.value->extents()) devices.push_back(extent.device);
  return devices;
}

/// A rig that must end with no rule broken.
class CheckedRig : public Rig {
 public:
  using Rig::Rig;
  CheckedRig(const CheckedRig&) = delete;
  CheckedRig& operator=(const CheckedRig&) = delete;
  ~CheckedRig() {
    stop();
    EXPECT_EQ(simulation().violations(), std::vector<std::string>{});
  }

  std::uint64_t total(std::uint64_t DeviceStatus::* figure) const {
    std::uint64_t sum = 0;
    for (const DeviceStatus& device : status().devices) sum += device.*figure;
    return sum;
  }

  std::uint64_t moved_bytes() const {
    std::uint64_t sum = 0;
    for (const PeerLink& link : status().links) sum += link.moved_bytes;
    return sum;
  }
};

}  // namespace telemat::testing

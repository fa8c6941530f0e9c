#include "kernels/cpu/interpreter.h"

#include <array>
#include <bit>
#include <cmath>
#include <numbers>

#include "core/philox.h"
#include "kernels/cpu/elements.h"
#include "kernels/cpu/elementwise.h"

namespace telemat::cpu {
namespace {

using Kind = Group::Kind;

constexpr std::size_t kBlockBytes = kBlock * sizeof(double);

int significant_bits(DType dtype) {
  if (dtype == DType::kFloat16) return 11;
  if (dtype == DType::kBFloat16) return 8;
  return dtype == DType::kFloat32 ? 24 : 53;
}

double normal(philox::Bits position, philox::Bits seed) {
  const auto [radial, turns] = philox::polar(position, seed);
  return std::sqrt(-2 * std::log(radial)) * std::cos(2 * std::numbers::pi * turns);
}

Lookup lookup_at(const Group& group, std::size_t first) {
  const auto at = [&](std::size_t i) {
    return static_cast<std::int64_t>(group.scalars[first + i]);
  };
  return {at(0), at(1), at(2), at(3)};
}

}  // namespace

std::size_t Interpreter::scratch_bytes(const Group& group) {
  return (group.nodes.size() + 1) * kBlockBytes;
}

Interpreter::Interpreter(const Launch& launch, const Group& group, const LaunchBuffers& buffers,
                         AxisRange walked)
    : launch_(launch),
      group_(group),
      buffers_(buffers),
      walked_(walked),
      origins_(launch.inputs.size()),
      results_(group.nodes.size()) {
  move_to({}, 0);
  const std::int64_t longest = std::min(kBlock, walked.count(launch.shape));
  for (std::size_t i = 0; i < group.nodes.size(); ++i) {
    const Group::Node& node = group.nodes[i];
    if (node.kind != Kind::kScalar) continue;
    alignas(std::uint64_t) const auto bytes =
        std::bit_cast<std::array<std::byte, 8>>(group.scalars[node.operands[0]]);
    convert(node.dtype, bytes.data(), 0, node.dtype, block(i), longest);
  }
}

void Interpreter::move_to(AxisRange fixed, std::int64_t index) {
  for (std::size_t i = 0; i < origins_.size(); ++i) {
    const Layout& layout = launch_.inputs[i];
    origins_[i] =
        layout.offset + offset_of(index, fixed.of(launch_.shape), fixed.of(layout.strides));
  }
}

const std::byte* Interpreter::evaluate(std::int64_t first, std::int64_t count) {
  first_ = first;
  count_ = count;
  for (std::size_t i = 0; i < results_.size(); ++i)
    results_[i] = compute(group_.nodes[i], block(i));
  return results_.back();
}

const std::byte* Interpreter::evaluate_as(DType dtype, std::int64_t first, std::int64_t count) {
  const std::byte* result = evaluate(first, count);
  if (dtype == group_.dtype()) return result;
  convert(group_.dtype(), result, 1, dtype, spare_block(), count);
  return spare_block();
}

std::byte* Interpreter::block(std::size_t node) const {
  return buffers_.scratch + node * kBlockBytes;
}

const std::int64_t* Interpreter::integers(std::size_t node) const {
  return reinterpret_cast<const std::int64_t*>(results_[node]);
}

const std::byte* Interpreter::compute(const Group::Node& node, std::byte* to) {
  const std::size_t operand = node.operands[0];
  switch (node.kind) {
    case Kind::kLoad:
      return load(operand, to);
    case Kind::kScalar:  // The constructor has filled its block.
      break;
    case Kind::kCast:
      convert(group_.nodes[operand].dtype, results_[operand], 1, node.dtype, to, count_);
      break;
    case Kind::kApply: {
      Arrays arrays{group_.nodes[node.operands.back()].dtype, {}, to, count_};
      std::ranges::transform(node.operands, arrays.operands.begin(),
                             [&](std::size_t n) { return results_[n]; });
      apply(node.op, arrays);
      break;
    }
    case Kind::kUniform:
    case Kind::kNormal:
      draw(node, to);
      break;
    case Kind::kLookup:
      look_up(node.dtype, buffers_.inputs[operand], locate(operand, spare_block()),
              integers(node.operands[1]), lookup_at(group_, node.operands[2]), to, count_);
      break;
  }
  return to;
}

const std::byte* Interpreter::load(std::size_t input, std::byte* to) const {
  const Layout& layout = launch_.inputs[input];
  if (layout.role == Role::kPositions) return reinterpret_cast<const std::byte*>(locate(input, to));
  const DType dtype = layout.dtype;
  const std::byte* result = to;
  const auto read = [&](const Run& run) {
    const std::byte* from = element_at(buffers_.inputs[input], dtype, origins_[input] + run.offset);
    if (run.count == count_ && run.stride == 1) {
      result = from;
    } else {
      convert(dtype, from, run.stride, dtype, element_at(to, dtype, run.place), run.count);
    }
  };
  for_each_run(walked_.of(launch_.shape), walked_.of(layout.strides), first_, count_, read);
  return result;
}

const std::int64_t* Interpreter::locate(std::size_t input, std::byte* to) const {
  auto* offsets = reinterpret_cast<std::int64_t*>(to);
  const auto write = [offsets, origin = origins_[input]](Run run) {
    for (std::int64_t i = 0; i < run.count; ++i) {
      offsets[run.place + i] = origin + run.offset + i * run.stride;
    }
  };
  for_each_run(walked_.of(launch_.shape), walked_.of(launch_.inputs[input].strides), first_, count_,
               write);
  return offsets;
}

void Interpreter::draw(const Group::Node& node, std::byte* to) const {
  const std::int64_t* positions = integers(node.operands[0]);
  const std::int64_t* seeds = integers(node.operands[1]);
  const int digits = significant_bits(node.dtype);
  auto* numbers = reinterpret_cast<double*>(spare_block());
  for (std::int64_t i = 0; i < count_; ++i) {
    numbers[i] = node.kind == Kind::kNormal ? normal(positions[i], seeds[i])
                                            : philox::uniform(positions[i], seeds[i], digits);
  }
  convert(DType::kFloat64, spare_block(), 1, node.dtype, to, count_);
}

}  // namespace telemat::cpu

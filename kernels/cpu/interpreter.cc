#include "kernels/cpu/interpreter.h"

#include <algorithm>
#include <array>

#include "kernels/cpu/elements.h"

namespace telemat::cpu {
namespace {

constexpr std::size_t kBlockBytes = kBlock * sizeof(double);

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
}

void Interpreter::move_to(AxisRange fixed, std::int64_t index) {
  for (std::size_t i = 0; i < origins_.size(); ++i) {
    const Layout& layout = launch_.inputs[i];
    origins_[i] =
        layout.offset + offset_of(index, fixed.of(launch_.shape), fixed.of(layout.strides));
  }
}

std::byte* Interpreter::block(std::size_t node) const {
  return buffers_.scratch + node * kBlockBytes;
}

const std::byte* Interpreter::load(std::size_t input, std::int64_t first, std::int64_t count,
                                   std::byte* to) {
  const Layout& layout = launch_.inputs[input];
  const auto size = static_cast<std::int64_t>(size_of(layout.dtype));
  const auto shape = walked_.of(launch_.shape);
  const auto strides = walked_.of(layout.strides);
  const std::int64_t row = shape.empty() ? 1 : shape.back();
  const std::int64_t stride = shape.empty() ? 1 : strides.back();
  for (std::int64_t done = 0; done < count;) {
    const std::int64_t run = std::min(count - done, row - (first + done) % row);
    const std::byte* from =
        buffers_.inputs[input] + (origins_[input] + offset_of(first + done, shape, strides)) * size;
    if (run == count && stride == 1) return from;
    convert(layout.dtype, from, stride, layout.dtype, to + done * size, run);
    done += run;
  }
  return to;
}

const std::byte* Interpreter::evaluate(std::int64_t first, std::int64_t count) {
  for (std::size_t i = 0; i < group_.nodes.size(); ++i) {
    const Group::Node& node = group_.nodes[i];
    const std::size_t operand = node.operands[0];
    results_[i] = block(i);
    switch (node.kind) {
      case Group::Kind::kLoad:
        results_[i] = load(operand, first, count, block(i));
        break;
      case Group::Kind::kScalar: {
        alignas(std::uint64_t) const auto bytes =
            std::bit_cast<std::array<std::byte, 8>>(group_.scalars[operand]);
        convert(node.dtype, bytes.data(), 0, node.dtype, block(i), count);
        break;
      }
      case Group::Kind::kCast:
        convert(group_.nodes[operand].dtype, results_[operand], 1, node.dtype, block(i), count);
        break;
      case Group::Kind::kApply: {
        std::array<const std::byte*, 3> operands{};
        std::ranges::transform(node.operands, operands.begin(),
                               [&](std::size_t n) { return results_[n]; });
        apply(node.op, node.dtype, operands, block(i), count);
        break;
      }
    }
  }
  return results_.back();
}

const std::byte* Interpreter::evaluate_as(DType dtype, std::int64_t first, std::int64_t count) {
  const std::byte* result = evaluate(first, count);
  if (dtype == group_.dtype()) return result;
  std::byte* converted = block(group_.nodes.size());
  convert(group_.dtype(), result, 1, dtype, converted, count);
  return converted;
}

}  // namespace telemat::cpu

#include "kernels/cpu/top.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <span>

#include "kernels/cpu/casts.h"
#include "kernels/cpu/interpreter.h"

namespace telemat::cpu {
namespace {

/// Compares entries by their bits alone, so that one heap serves every dtype.
class Order {
 public:
  Order(DType dtype, bool smallest)
      : dtype_(dtype),
        sign_(std::uint64_t{1} << (8 * size_of(dtype) - 1)),
        flip_(smallest ? -1 : 0) {
    visit_dtype(dtype, [&]<class T>(T) {
      if constexpr (!std::is_integral_v<T>) {
        const T infinity(std::numeric_limits<float>::infinity());
        std::memcpy(&infinity_, &infinity, sizeof infinity);
      }
    });
  }

  /// Whether `a` ranks before `b`.
  bool operator()(const Ranked& a, const Ranked& b) const {
    const std::int64_t first = key(a.bits) ^ flip_;
    const std::int64_t second = key(b.bits) ^ flip_;
    return first != second ? first > second : a.index < b.index;
  }

 private:
  std::int64_t key(std::uint64_t bits) const {
    if (infinity_ != 0) {
      const std::uint64_t magnitude = bits & ~sign_;
      if (magnitude > infinity_) return std::numeric_limits<std::int64_t>::max();
      return static_cast<std::int64_t>(bits == magnitude ? magnitude : -magnitude);
    }
    if (dtype_ == DType::kBool) return bits != 0 ? 1 : 0;
    return static_cast<std::int64_t>(dtype_ == DType::kUInt8 ? bits : (bits ^ sign_) - sign_);
  }

  DType dtype_;
  std::uint64_t sign_;
  std::int64_t flip_;           ///< All ones reverses the order of the keys.
  std::uint64_t infinity_ = 0;  ///< 0 unless the dtype is a float.
};

/// Keeps the best of the entries that it is offered in the `index`th state of a launch's output.
class Selection {
 public:
  Selection(const Order& order, const Layout& output, std::byte* buffer, std::int64_t index)
      : order_(order),
        state_(reinterpret_cast<Ranked*>(buffer + (output.offset + index) * output.element_bytes()),
               output.words / 2) {}

  /// Whether the entry is among the best so far.
  bool offer(const Ranked& entry) {
    if (size_ == state_.size()) {
      if (!order_(entry, state_.front())) return false;
      std::ranges::pop_heap(state_, order_);
      --size_;
    }
    state_[size_++] = entry;
    std::ranges::push_heap(state_.first(size_), order_);
    return true;
  }

  void finish() {
    std::ranges::sort_heap(state_.first(size_), order_);
    std::ranges::fill(state_.subspan(size_), Ranked{0, -1});
  }

 private:
  Order order_;
  std::span<Ranked> state_;
  std::size_t size_ = 0;
};

}  // namespace

void run_top(const Launch& launch, const TopKernel& kernel, const LaunchBuffers& buffers) {
  const AxisRange kept{0, launch.shape.size() - 1};
  const std::int64_t length = launch.shape.back();
  const Order order(kernel.group.dtype(), kernel.ranking.smallest);
  Interpreter interpreter(launch, kernel.group, buffers, {kept.last, launch.shape.size()});
  for (std::int64_t output = 0; output < kept.count(launch.shape); ++output) {
    interpreter.move_to(kept, output);
    Selection best(order, launch.output, buffers.output, output);
    for (std::int64_t first = 0; first < length; first += kBlock) {
      const std::int64_t count = std::min(kBlock, length - first);
      const std::byte* elements = interpreter.evaluate(first, count);
      visit_bits(kernel.group.dtype(), [&](auto bits) {
        for (std::int64_t i = 0; i < count; ++i) {
          std::memcpy(&bits, elements + i * sizeof bits, sizeof bits);
          best.offer({bits, kernel.first_index + first + i});
        }
      });
    }
    best.finish();
  }
}

void run_merge_top(const Launch& launch, const MergeTopKernel& kernel,
                   const LaunchBuffers& buffers) {
  const Layout& in = launch.inputs[0];
  const auto* entries = reinterpret_cast<const Ranked*>(buffers.inputs[0]);
  const std::int64_t k = kernel.ranking.k;
  const Order order(kernel.element, kernel.ranking.smallest);
  for (std::int64_t output = 0; output < launch.shape[0]; ++output) {
    Selection best(order, launch.output, buffers.output, output);
    for (std::int64_t part = 0; part < launch.shape[1]; ++part) {
      const std::int64_t state = in.offset + output * in.strides[0] + part * in.strides[1];
      for (const Ranked& entry : std::span(entries + state * k, k)) {
        if (entry.index < 0 || !best.offer(entry)) break;
      }
    }
    best.finish();
  }
}

}  // namespace telemat::cpu

#include "kernels/cpu/combine.h"

#include <cstring>
#include <functional>

#include "kernels/cpu/states.h"

namespace telemat::cpu {
namespace {

class Combiner {
 public:
  Combiner(const Launch& launch, const CombineKernel& kernel, const LaunchBuffers& buffers)
      : launch_(launch), kernel_(kernel), buffers_(buffers) {}

  template <class T>
  void run() const {
    const auto found = [](auto better) {
      return [=](const Found<T>& a, const Found<T>& b) { return beats(b, a, better) ? b : a; };
    };
    const auto extreme = [&](auto better) {
      return [pick = found(better)](T a, T b) { return pick({a, 0}, {b, 1}).value; };
    };
    switch (kernel_.op) {
      case ReduceOp::kSum:
      case ReduceOp::kMean:
      case ReduceOp::kSumSquares:
      case ReduceOp::kNorm:
      case ReduceOp::kAny:
        return merge_all<Total<T>>(std::plus<>{});
      case ReduceOp::kProd:
      case ReduceOp::kAll:
        return merge_all<Total<T>>(std::multiplies<>{});
      case ReduceOp::kVar:
      case ReduceOp::kStd:
        return merge_all<Moments>(std::mem_fn(&Moments::merged));
      case ReduceOp::kMin:
        return merge_all<T>(extreme(std::less<>{}));
      case ReduceOp::kMax:
        return merge_all<T>(extreme(std::greater<>{}));
      case ReduceOp::kArgMin:
        return merge_all<Found<T>>(found(std::less<>{}));
      case ReduceOp::kArgMax:
        return merge_all<Found<T>>(found(std::greater<>{}));
    }
  }

 private:
  template <class State>
  State load(std::int64_t output, std::int64_t part) const {
    const Layout& states = launch_.inputs[0];
    const std::int64_t index =
        states.offset + output * states.strides[0] + part * states.strides[1];
    State state;
    std::memcpy(&state, buffers_.inputs[0] + index * sizeof state, sizeof state);
    return state;
  }

  template <class State, class Merge>
  void merge_all(Merge merge) const {
    const Layout& out = launch_.output;
    for (std::int64_t first = 0; first < launch_.shape[0]; first += kWidth) {
      const std::int64_t width = std::min(kWidth, launch_.shape[0] - first);
      Row<State> row{};
      for (std::int64_t i = 0; i < width; ++i) {
        row[i] = load<State>(first + i, 0);
        for (std::int64_t part = 1; part < launch_.shape[1]; ++part) {
          row[i] = merge(row[i], load<State>(first + i, part));
        }
      }
      const std::span<const State> states(row.data(), width);
      std::byte* to = buffers_.output + (out.offset + first) * out.element_bytes();
      if (kernel_.finish) {
        finish(states, kernel_.op, kernel_.divisor, out.dtype, to);
      } else {
        std::memcpy(to, states.data(), states.size_bytes());
      }
    }
  }

  const Launch& launch_;
  const CombineKernel& kernel_;
  const LaunchBuffers& buffers_;
};

}  // namespace

void run_combine(const Launch& launch, const CombineKernel& kernel, const LaunchBuffers& buffers) {
  const Combiner combiner(launch, kernel, buffers);
  if (folds_reals(kernel.op, kernel.element)) return combiner.run<double>();
  combiner.run<std::int64_t>();
}

}  // namespace telemat::cpu

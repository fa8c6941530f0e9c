// Device times of assorted cases, for finding slow ones. The tests check their answers.
#include "bench/device_time.h"

namespace telemat::bench {
namespace {

using std::to_string;

class Sweep {
 public:
  explicit Sweep(Bench& bench) : bench_(bench) {}

  const Client& gpu() const { return bench_.gpu; }

  /// Resident, and different at each call.
  Tensor random(const Shape& shape, DType dtype = DType::kFloat32) {
    return resident(gpu().uniform(shape, ++seed_, dtype));
  }

  Tensor indices(std::int64_t count, std::int64_t limit) {
    return resident(astype(random({count}, DType::kFloat64) * limit, DType::kInt64));
  }

  /// Prints the median time of `make`, and its rate if it reads as much as `read` holds.
  template <class Make>
  void time(const std::string& name, const std::vector<Tensor>& read, Make make) {
    try {
      const double seconds = median_of(9, [&] {
        gpu().wait(tensors_of(make()));
        return bench_.last_job.compute_seconds;
      });
      std::string methods;
      for (const std::string& method : bench_.last_job.methods) methods += " " + method;
      const double bytes = bytes_of(read) + bytes_of(tensors_of(make()));
      std::printf("%-58s%9.3f ms%8.3f TB/s %s\n", name.c_str(), seconds * 1e3,
                  bytes / seconds / 1e12, methods.c_str());
    } catch (const Error& failure) {
      std::printf("%-58s failed: %s\n", name.c_str(), failure.what());
      complete_ = false;
    }
    std::fflush(stdout);
  }

  bool complete() const { return complete_; }

 private:
  Tensor resident(Tensor tensor) const {
    gpu().wait(tensor);
    return tensor;
  }

  static double bytes_of(const std::vector<Tensor>& tensors) {
    std::size_t bytes = 0;
    for (const Tensor& tensor : tensors) bytes += tensor.type().size_bytes();
    return static_cast<double>(bytes);
  }

  Bench& bench_;
  std::uint64_t seed_ = 0;
  bool complete_ = true;
};

std::string of(const std::string& name, const Tensor& x) {
  return name + ", " + to_string(x.type());
}

void sweep_topk(Sweep& sweep) {
  const Tensor x = sweep.random({kSide / 4, kSide * 4});
  for (const int k : {1, 32, 100, 1000}) {
    sweep.time(of("topk " + to_string(k), x), {x}, [&] { return topk(x, k); });
  }
  const Tensor row = sweep.random({kSide * kSide});
  sweep.time(of("topk 10", row), {row}, [&] { return topk(row, 10); });
}

void sweep_copies(Sweep& sweep) {
  for (const std::int64_t columns : {kSide, std::int64_t{128}, std::int64_t{4}}) {
    const std::int64_t rows = kSide * kSide / columns;
    const Tensor x = sweep.random({rows, columns});
    const Tensor picks = sweep.indices(rows, rows);
    sweep.time(of("take of random rows", x), {x, picks}, [&] { return take(x, picks, 0); });
  }
  const Tensor x = sweep.random({kSide, kSide});
  const Tensor y = sweep.random({kSide, kSide});
  for (const int axis : {0, 1}) {
    sweep.time(of("concatenate on axis " + to_string(axis), x), {x, y},
               [&] { return concatenate({x, y}, axis); });
  }
}

void sweep_segment_sums(Sweep& sweep) {
  for (const std::int64_t columns : {1, 128}) {
    const Tensor x = sweep.random({kSide * kSide / (columns == 1 ? 16 : columns), columns});
    for (const std::int64_t segments : {256, 1'000'000}) {
      const Tensor labels = sweep.indices(x.shape()[0], segments);
      sweep.time(of("segment_sum into " + to_string(segments), x), {x, labels},
                 [&] { return segment_sum(x, labels, segments); });
    }
  }
}

void sweep_transposes(Sweep& sweep) {
  for (const auto& [dtype, shape] :
       {TensorType{DType::kFloat32, {kSide - 1, kSide + 1}},
        TensorType{DType::kFloat16, {kSide, kSide}}, TensorType{DType::kFloat64, {kSide, kSide}}}) {
    const Tensor x = sweep.random(shape, dtype);
    const Tensor y = sweep.random({shape[1], shape[0]}, dtype);
    sweep.time(of("x + y.T", x), {x, y}, [&] { return x + transpose(y); });
  }
}

void sweep_chains(Sweep& sweep) {
  const Tensor x = sweep.random({kSide, kSide});
  const Tensor row = sweep.random({kSide});
  const Tensor column = sweep.random({kSide, 1});
  sweep.time(of("sum((x - row)**2)", x), {x, row}, [&] { return sum(power(x - row, 2)); });
  sweep.time(of("sum((x - column)**2, 1)", x), {x, column},
             [&] { return sum(power(x - column, 2), 1); });
  sweep.time(of("normal", x), {}, [&] { return sweep.gpu().normal(x.shape(), 1, x.dtype()); });
}

void sweep_epilogues(Sweep& sweep) {
  for (const DType dtype : {DType::kFloat32, DType::kFloat16}) {
    // A short inner axis, so that a second pass over the result would show.
    const Tensor x = sweep.random({kSide, 512}, dtype);
    const Tensor w = sweep.random({512, kSide}, dtype);
    const Tensor b = sweep.random({kSide}, dtype);
    sweep.time(of("x@w", x), {x, w}, [&] { return matmul(x, w); });
    sweep.time(of("maximum(x@w + b, 0)", x), {x, w, b},
               [&] { return maximum(matmul(x, w) + b, 0); });
  }
}

}  // namespace

void run_sweep(Bench& bench) {
  Sweep sweep(bench);
  sweep_topk(sweep);
  sweep_copies(sweep);
  sweep_segment_sums(sweep);
  sweep_transposes(sweep);
  sweep_chains(sweep);
  sweep_epilogues(sweep);
  if (!sweep.complete()) throw std::runtime_error("a case of the sweep failed");
}

}  // namespace telemat::bench

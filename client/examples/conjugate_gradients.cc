// Ridge regression, (X'X + I) w = X'y, by conjugate gradients.
#include <cstdio>
#include <numeric>

#include "client/examples/examples.h"

namespace examples {
namespace {

using telemat::Tensor;

constexpr int kMostSteps = 10'000;

/// Only the residual is read. The client keeps on the server what the next step needs, and sends
/// the updates of `w` when enough have gathered.
Tensor solve(const telemat::Client& gpu, const Tensor& a, const Tensor& b) {
  Tensor w = gpu.zeros(b.shape());
  Tensor r = b;
  Tensor p = b;
  Tensor residual = sum_squares(r);
  const double enough = 1e-26 * residual.item<double>();
  for (int step = 0; step < kMostSteps && residual.item<double>() > enough; ++step) {
    const Tensor ap = matmul(a, p);
    const Tensor alpha = residual / sum(p * ap);
    w = w + alpha * p;
    r = r - alpha * ap;
    const Tensor next = sum_squares(r);
    p = r + next / residual * p;
    residual = next;
  }
  return w;
}

bool solves(const Dataset& data, const std::vector<double>& w) {
  std::vector<double> left = w;
  std::vector<double> right(data.columns);
  for (std::int64_t i = 0; i < data.rows; ++i) {
    const double predicted = std::inner_product(w.begin(), w.end(), data.row(i).begin(), 0.0);
    for (std::int64_t j = 0; j < data.columns; ++j) {
      left[j] += data.row(i)[j] * predicted;
      right[j] += data.row(i)[j] * data.labels[i];
    }
  }
  return squared_distance(left, right) <=
         1e-20 * std::inner_product(right.begin(), right.end(), right.begin(), 0.0);
}

}  // namespace

bool conjugate_gradients(const telemat::Client& gpu, const Dataset& data) {
  const Tensor x = gpu.upload(std::span{data.values}, {data.rows, data.columns});
  const Tensor y = gpu.upload(std::span{data.labels}, {data.rows});
  const Tensor gram = matmul(transpose(x), x);
  const Tensor identity = gpu.eye(data.columns);
  const Tensor w = solve(gpu, gram + identity, matmul(transpose(x), y));

  const auto [total, trace, length] = gpu.get(sum(x), sum(gram * identity), norm(w));
  std::printf("sum of X %.10g\n", total.values<double>()[0]);
  std::printf("trace of X'X %.10g\n", trace.values<double>()[0]);
  std::printf("norm of the solution %.6f\n", length.values<double>()[0]);
  return solves(data, w.get<double>());
}

}  // namespace examples

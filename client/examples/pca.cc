// The first two principal components, by power iteration and deflation.
#include <cstdio>

#include "client/examples/examples.h"

namespace examples {
namespace {

using telemat::Tensor;

struct Component {
  double variance;
  Tensor direction;
};

Tensor covariance(const Tensor& x) {
  const Tensor centred = x - mean(x, 0);
  return matmul(transpose(centred), centred) / (x.shape()[0] - 1);
}

Component leading(const Tensor& matrix, Tensor v) {
  for (int round = 1;; ++round) {
    // Nothing is read here, so these fifty steps cost one round trip.
    for (int i = 0; i < 50; ++i) {
      const Tensor image = matmul(matrix, v);
      v = image / norm(image);
    }
    const Tensor image = matmul(matrix, v);
    const Tensor variance = sum(v * image);
    if (round == 200 || (norm(image - variance * v) <= 1e-10 * variance).item<bool>()) {
      return {variance.item<double>(), v};
    }
  }
}

/// Whether the covariance takes the direction to `variance` times itself.
bool is_eigenvector(const Dataset& data, const Component& component) {
  const std::vector<double> v = component.direction.get<double>();
  const auto rows = static_cast<double>(data.rows);
  std::vector<double> means(data.columns);
  for (std::size_t i = 0; i < data.values.size(); ++i) {
    means[i % data.columns] += data.values[i] / rows;
  }
  std::vector<double> image(data.columns);
  for (std::int64_t i = 0; i < data.rows; ++i) {
    double along = 0;
    for (std::int64_t j = 0; j < data.columns; ++j) along += (data.row(i)[j] - means[j]) * v[j];
    for (std::int64_t j = 0; j < data.columns; ++j) {
      image[j] += (data.row(i)[j] - means[j]) * along / (rows - 1) / component.variance;
    }
  }
  return squared_distance(image, v) <= 1e-14;
}

}  // namespace

bool pca(const telemat::Client& gpu, const Dataset& data) {
  const Tensor x = gpu.upload(std::span{data.values}, {data.rows, data.columns});
  const Tensor whole = covariance(x);
  const Component first = leading(whole, gpu.normal({data.columns}, 1));
  const Tensor rest = whole - first.variance * expand_dims(first.direction, 1) * first.direction;
  const Component second = leading(rest, gpu.normal({data.columns}, 2));

  std::printf("largest eigenvalues of the covariance %.5f, %.5f\n", first.variance,
              second.variance);
  return is_eigenvector(data, first) && is_eigenvector(data, second);
}

}  // namespace examples

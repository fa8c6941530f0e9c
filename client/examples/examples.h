// Each example computes on the server, prints its figures, and returns whether plain code on this
// CPU agrees.
#pragma once

#include <telemat/client.h>

#include <cstdint>
#include <span>
#include <vector>

namespace examples {

/// A row-major matrix with a label for each row.
struct Dataset {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::vector<double> values{};
  std::vector<double> labels{};

  std::span<const double> row(std::int64_t index) const {
    return std::span{values}.subspan(index * columns, columns);
  }
};

inline double squared_distance(std::span<const double> a, std::span<const double> b) {
  double total = 0;
  for (std::size_t i = 0; i < a.size(); ++i) total += (a[i] - b[i]) * (a[i] - b[i]);
  return total;
}

bool neighbours(const telemat::Client& gpu, const Dataset& data);
bool kmeans(const telemat::Client& gpu, const Dataset& data);
bool pca(const telemat::Client& gpu, const Dataset& data);
bool conjugate_gradients(const telemat::Client& gpu, const Dataset& data);
bool grey(const telemat::Client& gpu);

}  // namespace examples

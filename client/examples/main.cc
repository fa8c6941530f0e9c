// Runs one example, on data from .npy files or on some that it makes.
#include <algorithm>
#include <array>
#include <iostream>
#include <random>
#include <stdexcept>
#include <string>

#include "client/cli/inputs.h"
#include "client/examples/examples.h"

namespace examples {
namespace {

using telemat::Client;

constexpr const char* kUsage = R"(usage: telemat-examples neighbours HOST:PORT [X.npy LABELS.npy]
       telemat-examples kmeans HOST:PORT [X.npy]
       telemat-examples pca HOST:PORT [X.npy]
       telemat-examples conjugate-gradients HOST:PORT [X.npy LABELS.npy]
       telemat-examples grey HOST:PORT
)";

struct Example {
  std::string_view name;
  std::size_t files;
  bool (*run)(const Client&, const Dataset&);
};

constexpr auto kExamples = std::to_array<Example>({
    {"neighbours", 2, neighbours},
    {"kmeans", 1, kmeans},
    {"pca", 1, pca},
    {"conjugate-gradients", 2, conjugate_gradients},
    {"grey", 0, [](const Client& gpu, const Dataset&) { return grey(gpu); }},
});

/// Points scattered about ten centres, and labelled by them.
Dataset clusters() {
  constexpr std::int64_t kCentres = 10;
  Dataset data{.rows = 1500, .columns = 16};
  std::mt19937 bits(1);
  const auto next = [&] { return static_cast<double>(bits() % 16); };
  std::vector<double> centres(kCentres * data.columns);
  std::ranges::generate(centres, next);
  data.values.resize(data.rows * data.columns);
  data.labels.resize(data.rows);
  for (std::size_t i = 0; i < data.values.size(); ++i) {
    data.values[i] = centres[i % centres.size()] + next();
  }
  for (std::int64_t i = 0; i < data.rows; ++i) data.labels[i] = static_cast<double>(i % kCentres);
  return data;
}

Dataset load(const Client& gpu, std::span<const std::string> paths) {
  telemat::cli::Inputs files;
  const auto read = [&](const std::string& path) {
    return astype(files.read(gpu, path), telemat::DType::kFloat64);
  };
  const telemat::Tensor x = read(paths[0]);
  if (x.shape().size() != 2 || x.shape()[0] < 10 || x.shape()[1] < 2) {
    throw std::runtime_error(paths[0] + " must hold a matrix of at least 10 rows and 2 columns");
  }
  Dataset data{x.shape()[0], x.shape()[1], x.get<double>()};
  if (paths.size() == 1) return data;
  data.labels = read(paths[1]).get<double>();
  if (std::ssize(data.labels) != data.rows) {
    throw std::runtime_error(paths[1] + " must hold one label for each row of " + paths[0]);
  }
  return data;
}

int run(std::span<const std::string> words) {
  const auto example = std::ranges::find_if(kExamples, [&](const Example& each) {
    return (words.size() == 2 || words.size() == 2 + each.files) && each.name == words[0];
  });
  if (example == kExamples.end()) {
    std::cerr << kUsage;
    return 2;
  }
  const Client gpu{words[1]};
  const bool agrees =
      example->run(gpu, words.size() > 2 ? load(gpu, words.subspan(2)) : clusters());
  std::cout << (agrees ? "this CPU agrees\n" : "this CPU DISAGREES\n");
  return agrees ? 0 : 1;
}

}  // namespace
}  // namespace examples

int main(int argc, char** argv) try {
  telemat::tune_process();
  return examples::run(std::vector<std::string>(argv + 1, argv + argc));
} catch (const std::exception& failure) {
  std::cerr << "telemat-examples: " << failure.what() << '\n';
  return 1;
}

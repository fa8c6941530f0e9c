// Prints a benchmark's figures, for bench.py or for people.
#pragma once

#include <cstdio>
#include <string>
#include <utility>
#include <vector>

namespace telemat::bench {

/// The name ends in the unit, except that "rate" is work a second.
struct Figure {
  const char* name;
  double value;
};

using Figures = std::vector<Figure>;

inline Figures operator+(Figures figures, const Figures& more) {
  figures.insert(figures.end(), more.begin(), more.end());
  return figures;
}

/// Prints a line for each case: its name and each NAME=VALUE, with tabs between. With `one_line`,
/// all the cases share a line. Each is flushed, so a later one that hangs does not lose it.
class Output {
 public:
  Output(std::string benchmark, bool one_line)
      : benchmark_(std::move(benchmark)), one_line_(one_line) {}
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;
  ~Output() {
    if (line_open_) std::putchar('\n');
    std::fflush(stdout);
  }

  void add(const std::string& name, const Figures& figures) {
    if (one_line_) {
      std::printf("%s [%s]", line_open_ ? " |" : benchmark_.c_str(), name.c_str());
      for (const Figure& figure : figures) std::printf(" %s=%.4g", figure.name, figure.value);
      line_open_ = true;
    } else {
      std::printf("%s", name.c_str());
      for (const Figure& figure : figures) std::printf("\t%s=%.7g", figure.name, figure.value);
      std::putchar('\n');
    }
    std::fflush(stdout);
  }

 private:
  std::string benchmark_;
  bool one_line_;
  bool line_open_ = false;
};

}  // namespace telemat::bench

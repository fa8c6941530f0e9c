#pragma once

#include <cstdint>
#include <string>

namespace telemat {

/// Marks ranges for Nsight and other tools that take NVTX, in the domain "telemat".
class Profiler {
 public:
  using Range = std::uint64_t;

  Profiler();

  /// False unless a tool has injected itself, and always in a build without CUDA. The other
  /// methods need it to be true.
  bool listens() const { return domain_ != nullptr; }

  /// A range may end on another thread.
  Range begin(const std::string& name) const;
  void end(Range range) const;

 private:
  void* domain_ = nullptr;
};

}  // namespace telemat

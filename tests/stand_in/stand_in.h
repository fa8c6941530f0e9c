// A strict stand-in for the CUDA runtime and cuBLASLt, with four GPUs. Where CUDA fails, it returns
// the same error. Where CUDA would go wrong in silence, it notes a violation. Copies move real
// bytes, as late as they can. Kernels do no arithmetic.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace telemat::stand_in {

inline constexpr int kGpus = 4;
inline constexpr std::size_t kGpuBytes = std::size_t{8} << 30;

/// The GPU that holds some memory, then the GPU that reaches for it.
using Route = std::pair<int, int>;

struct Topology {
  std::set<Route> missing{};
  std::set<Route> corrupting{};  ///< Direct copies arrive damaged, and every call succeeds.
  std::size_t max_peers = 8;     ///< How many peers each GPU may enable.
};

/// What the program has asked for so far.
struct Tally {
  std::vector<cudaError_t> errors;  ///< Every one returned, so that none can be ignored unseen.
  int access_calls = 0;             ///< Those that enable peer access, for a context or a pool.
  std::map<Route, std::size_t> direct_bytes;
  std::map<Route, std::size_t> staged_bytes;          ///< Peer copies that went through the host.
  std::vector<std::pair<std::string, int>> launches;  ///< Each kernel's name and GPU.
};

/// Switches the GPUs on for its lifetime. There may be one at a time. When it goes, each leak and
/// each violation that was not taken fails the test.
class StandIn {
 public:
  explicit StandIn(Topology topology = {});
  StandIn(const StandIn&) = delete;
  StandIn& operator=(const StandIn&) = delete;
  ~StandIn();

  std::vector<std::string> take_violations();
  std::vector<std::string> leaks() const;
  Tally tally() const;

  int gpu_of(const void* address) const;
  cudaMemPool_t pool_of(const void* address) const;
  std::size_t streams_on(int gpu) const;
};

}  // namespace telemat::stand_in

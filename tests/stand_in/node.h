// The real CUDA backend, opened on the stand-in.
#pragma once

#include <algorithm>
#include <random>

#include "server/device/cuda/cuda_backend.h"
#include "tests/stand_in/stand_in.h"
#include "tests/support/expect.h"

namespace telemat::stand_in {

using testing::must;
using Errors = std::vector<cudaError_t>;

struct Node {
  explicit Node(std::vector<int> ordinals = {}, Topology topology = {})
      : cuda(std::move(topology)),
        devices(must(open_cuda_devices({.ordinals = std::move(ordinals)}))) {}

  void drain() const {
    for (const auto& device : devices) device->drain();
  }

  StandIn cuda;
  Devices devices;
};

inline void await(Event& event) {
  while (!must(event.reached())) continue;
}

/// Pinned memory with a pattern to send, and as much again for its return.
class Parcel {
 public:
  Parcel(Device& device, std::size_t size, unsigned seed)
      : size_(size), memory_(must(device.allocate_pinned(2 * size))) {
    std::minstd_rand random(seed + 1);
    std::generate_n(sent(), size, [&] { return static_cast<std::byte>(random() >> 8); });
  }

  std::byte* sent() const { return memory_.get(); }
  std::byte* returned() const { return memory_.get() + size_; }
  bool intact() const { return std::equal(sent(), returned(), returned()); }

 private:
  std::size_t size_;
  Buffer memory_;
};

}  // namespace telemat::stand_in

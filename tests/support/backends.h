// Runs a suite once for each backend.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <string>

#include "server/device/cpu/cpu_device.h"
#include "server/device/cuda/cuda_backend.h"
#include "tests/support/expect.h"

namespace telemat::testing {

/// "cpu" or "cuda" is one device, and "cpu4" or "cuda4" is four logical ones.
inline StatusOr<Devices> open_backend(const std::string& name, std::size_t memory_bytes) {
  const std::size_t count = name.ends_with('4') ? 4 : 1;
  if (name.starts_with("cpu")) return open_cpu_devices(count, memory_bytes);
  CudaOptions options{std::vector(count, 0), memory_bytes};
  const char* folder = std::getenv("TELEMAT_KERNEL_CACHE");
  if (folder != nullptr && std::string(folder) != "off") options.kernel_cache = folder;
  return open_cuda_devices(options);
}

/// A missing GPU is a skip, or with TELEMAT_TEST_REQUIRE_CUDA=1 a failure.
inline void skip_without_gpu(const Status& status) {
  const char* required = std::getenv("TELEMAT_TEST_REQUIRE_CUDA");
  if (required != nullptr && std::string(required) == "1") FAIL() << status;
  GTEST_SKIP() << "no usable GPU: " << status.message();
}

class BackendTest : public ::testing::TestWithParam<std::string> {
 protected:
  static constexpr std::size_t kMemoryBytes = std::size_t{512} << 20;

  void SetUp() override {
    StatusOr<Devices> devices = open_backend(GetParam(), memory_bytes());
    if (!devices.ok()) return skip_without_gpu(devices.status());
    start(*std::move(devices));
  }

  virtual std::size_t memory_bytes() const { return kMemoryBytes; }
  virtual void start(Devices devices) = 0;
};

}  // namespace telemat::testing

#define TELEMAT_ON_BACKENDS_(prefix, suite, ...)                          \
  INSTANTIATE_TEST_SUITE_P(prefix, suite, ::testing::Values(__VA_ARGS__), \
                           [](const auto& backend) { return backend.param; })
#define TELEMAT_ON_EVERY_BACKEND(suite) TELEMAT_ON_BACKENDS_(Backends, suite, "cpu", "cuda")
#define TELEMAT_ON_FOUR_DEVICES(suite) TELEMAT_ON_BACKENDS_(FourDevices, suite, "cpu4", "cuda4")

// A C++ client, and a real server for it on loopback.
#pragma once

#include <algorithm>
#include <atomic>
#include <mutex>
#include <numeric>

#include "server/rpc/rpc_server.h"
#include "telemat/client.h"
#include "tests/support/backends.h"

namespace telemat::testing {

using Floats = std::vector<float>;

inline Floats ramp(std::size_t count) {
  Floats values(count);
  std::iota(values.begin(), values.end(), 0.0F);
  return values;
}

template <class Action>
Error error_from(Action action) {
  try {
    action();
  } catch (const Error& error) {
    return error;
  }
  return {ErrorCode::kUnknown, "no error", ""};
}

template <class Action>
std::string reason_from(Action action) {
  return error_from(action).reason();
}

inline ::testing::AssertionResult mentions(const Error& error, const std::string& words) {
  const bool found = error.message().find(words) != std::string::npos;
  return ::testing::AssertionResult(found) << "the message is: " << error.what();
}

inline std::uint64_t launches_of(const std::string& operation, const Explanation& explanation) {
  std::uint64_t launches = 0;
  for (const PlannedKernel& kernel : explanation.kernels) {
    launches += kernel.launches * std::ranges::count(kernel.operations, operation);
  }
  return launches;
}

class ClientFixture : public BackendTest {
 protected:
  void start(Devices devices) override {
    serve(std::move(devices), "127.0.0.1:0");
    address_ = "127.0.0.1:" + std::to_string(server_->ports()[0]);
    gpu_.emplace(address_, ClientOptions{.on_job = [this](const JobReport& job) {
                   const std::scoped_lock lock(mutex_);
                   last_job_ = job;
                   ++jobs_;
                 }});
  }

  void serve(Devices devices, const std::string& address) {
    engine_ = must(Engine::open(std::move(devices), options_));
    server_ = must(rpc::RpcServer::start(*engine_, {address}, 4));
  }

  void stop() {
    server_.reset();
    engine_.reset();
  }

  const Client& gpu() const { return gpu_.value(); }
  Tensor upload(const Floats& values, Shape shape) {
    return gpu().upload(std::span{values}, std::move(shape));
  }
  std::uint64_t used_bytes() {
    std::uint64_t bytes = 0;
    for (const DeviceStatus& device : engine_->status().devices) {
      bytes += device.memory_used_bytes - device.replica_bytes;
    }
    return bytes;
  }
  JobReport last_job() {
    const std::scoped_lock lock(mutex_);
    return last_job_;
  }

  EngineOptions options_;
  std::unique_ptr<Engine> engine_;
  std::unique_ptr<rpc::RpcServer> server_;
  std::string address_;
  std::atomic<int> jobs_ = 0;
  std::mutex mutex_;
  JobReport last_job_;
  std::optional<Client> gpu_;
};

}  // namespace telemat::testing

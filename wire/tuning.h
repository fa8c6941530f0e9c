// The settings of gRPC and the allocator that both ends share.
#pragma once

#include <chrono>
#include <span>

namespace telemat::wire {

struct ChannelSetting {
  const char* name;
  int value;
};

/// For client channels and the server alike.
std::span<const ChannelSetting> channel_settings();

/// Changes the whole process. Call it before gRPC is used and before any thread starts.
void tune_process();

/// Stops OpenSSL from freeing its state at exit, when gRPC's threads may be in a handshake. It has
/// no effect once OpenSSL has been used.
void keep_openssl_past_exit();

/// How long a thread should poll for a message before it sleeps: not at all, unless the process has
/// been tuned and has cores to spare.
std::chrono::microseconds polling_time();

}  // namespace telemat::wire

// The settings of gRPC and the allocator that both ends share.
#pragma once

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

}  // namespace telemat::wire

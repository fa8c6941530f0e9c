#include "wire/tuning.h"

#include <grpc/grpc.h>
#include <openssl/crypto.h>

#include <malloc.h>

#if __has_include(<grpcpp/version_info.h>)
#include <grpcpp/version_info.h>
#endif

#include <array>
#include <atomic>
#include <cstdlib>
#include <thread>

namespace telemat::wire {
namespace {

/// Beyond this, a wake-up is a small part of the wait.
constexpr std::chrono::milliseconds kPollingTime{5};

std::atomic<bool> polls = false;

}  // namespace

std::chrono::microseconds polling_time() { return polls ? kPollingTime : kPollingTime.zero(); }

std::span<const ChannelSetting> channel_settings() {
  static constexpr auto kSettings = std::to_array<ChannelSetting>({
      // A fixed window bounds what a stream can buffer, and needs no ramp-up.
      {GRPC_ARG_HTTP2_BDP_PROBE, 0},
      {GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 4 << 20},
      {GRPC_ARG_HTTP2_MAX_FRAME_SIZE, 4 << 20},
      // Without pings, a peer that has vanished goes unnoticed for hours.
      {GRPC_ARG_KEEPALIVE_TIME_MS, 20'000},
      {GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 20'000},
      {"grpc.http2.ping_timeout_ms", 20'000},  // Newer releases go by this one.
      {GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0},
  });
  return kSettings;
}

void keep_openssl_past_exit() { OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr); }

void tune_process() {
  keep_openssl_past_exit();
  polls = std::thread::hardware_concurrency() >= 4;
  // Otherwise any stranger's failed handshake writes a line to stderr.
  setenv("GRPC_VERBOSITY", "ERROR", 0);  // NOLINT(concurrency-mt-unsafe)
#if defined(GRPC_CPP_VERSION_MINOR) && GRPC_CPP_VERSION_MINOR >= 70
  // EventEngine hands every read to a thread pool, which costs several wake-ups a message.
  setenv("GRPC_EXPERIMENTS",  // NOLINT(concurrency-mt-unsafe)
         "-event_engine_client,-event_engine_listener,-event_engine_dns,"
         "-event_engine_callback_cq,-event_engine_for_all_other_endpoints,"
         "-event_engine_dns_non_client_channel",
         0);
#endif
#ifdef M_TRIM_THRESHOLD
  // gRPC allocates its read buffers afresh. If the allocator gives them back to the kernel, every
  // page of a transfer is faulted in and zeroed.
  mallopt(M_TRIM_THRESHOLD, 64 << 20);  // NOLINT(concurrency-mt-unsafe)
  mallopt(M_MMAP_THRESHOLD, 8 << 20);   // NOLINT(concurrency-mt-unsafe)
#endif
}

}  // namespace telemat::wire

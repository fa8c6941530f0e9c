// The backend interface. A backend carries out what it is told and decides nothing.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "core/error.h"
#include "core/launch.h"
#include "core/rates.h"
#include "core/request.h"
#include "telemat/status.h"

namespace telemat {

/// Work on one stream runs in order. Streams run at the same time unless an event orders them.
enum class Stream : std::uint8_t {
  kUpload,
  kDownload,
  kPeer,    ///< Copies from other devices.
  kRelay,   ///< Copies to the host, on their way to a device that cannot read this one.
  kUrgent,  ///< Compute, at high priority.
  kCompute0,
  kCompute1,
  kCompute2,
};

inline constexpr std::size_t kStreamCount = 8;
inline constexpr std::size_t kComputeStreamCount = 4;

/// Owns memory, and must not outlive its device. Drop it only when no queued work uses it.
using Buffer = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

/// A point in a stream. It must not outlive its device.
class Event {
 public:
  virtual ~Event() = default;
  /// Whether all that came before it in its stream has finished. Never waits.
  virtual StatusOr<bool> reached() = 0;
  /// The device's time between two events that have both been reached.
  virtual double seconds_since(const Event& earlier) const = 0;
};

/// A launch on its way to being runnable. It may run any number of times. Keep it until its work
/// has finished.
class Launchable {
 public:
  virtual ~Launchable() = default;
  /// Never waits. The other methods may be called once this has returned true.
  virtual StatusOr<bool> ready() = 0;
  virtual std::size_t scratch_bytes() const = 0;
  /// The kind of kernel, for job reports.
  virtual const char* method() const = 0;
  /// Queues the launch on a compute stream.
  virtual Status run(Stream stream, const LaunchBuffers& buffers) = 0;
};

/// One thread at a time may use a device and what it has made, except for `describe`. No call
/// waits for queued work, except `drain`. After an error with reason::kDeviceFault, nothing in
/// the process can be trusted to work. Devices that work together are of one backend.
class Device {
 public:
  virtual ~Device() = default;

  /// The hardware's facts and live readings. Any thread may call it.
  virtual DeviceStatus describe() const = 0;
  virtual const Rates& rates() const = 0;
  /// How much the scheduler may allocate.
  virtual std::size_t capacity_bytes() const = 0;

  /// Device memory with unspecified contents, usable on any stream at once.
  virtual StatusOr<Buffer> allocate(std::size_t size_bytes) = 0;
  /// Host memory that any device's copies and kernels can use. Slow: meant for start-up.
  virtual StatusOr<Buffer> allocate_pinned(std::size_t size_bytes) = 0;
  /// Makes mapped host memory as good as pinned for any device's copies, until the result goes.
  /// Both are slow, and any thread may do them while others use the device.
  virtual StatusOr<Buffer> pin(std::span<std::byte> memory) const = 0;

  /// Lets this device read all of `source`'s memory, or says why it cannot. The link is one-way,
  /// and success is no proof that it carries bytes unharmed. Slow: meant for start-up.
  virtual Status connect(const Device& source) = 0;

  /// Each address lies in this device's memory or in pinned memory.
  virtual Status copy(Stream stream, std::byte* to, const std::byte* from, std::size_t bytes) = 0;
  /// Into this device's memory, from that of a `source` that it has connected to.
  virtual Status copy_from(Stream stream, std::byte* to, const Device& source,
                           const std::byte* from, std::size_t bytes) = 0;
  virtual StatusOr<std::unique_ptr<Event>> record(Stream stream) = 0;
  /// Later work on `stream` starts only once `event`, of any device, is reached.
  virtual Status wait(Stream stream, const Event& event) = 0;

  /// Starts whatever `launch` needs, such as a compilation, in `sender`'s turn.
  virtual std::unique_ptr<Launchable> prepare(const Launch& launch, const Sender& sender) = 0;

  /// Waits until the streams are empty, for shutdown.
  virtual void drain() = 0;
};

using Devices = std::vector<std::unique_ptr<Device>>;

}  // namespace telemat

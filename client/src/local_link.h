// The client's end of the server's local socket. See proto/telemat/v1/local.proto.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <unordered_map>

#include "core/clock.h"
#include "core/error.h"

namespace telemat::v1 {
class LocalRequest;
}

namespace telemat::detail {

struct LocalAccess {
  std::string directory;
  std::string ticket;
  std::string proof;
};

/// Thread-safe. It has no thread: one of those that wait for a reply reads for all of them.
class LocalLink {
 public:
  struct Reply {
    std::uint64_t tag = 0;
    Status status{};
    std::string proof{};
    std::uint64_t region = 0;
    bool complete = false;
  };

  /// Where the replies to one thread's requests go. Those that come after it has gone are dropped.
  class Mailbox {
   public:
    explicit Mailbox(LocalLink& link) : link_(link) {}
    Mailbox(const Mailbox&) = delete;
    Mailbox& operator=(const Mailbox&) = delete;
    ~Mailbox();

    /// Gives the request a tag and sends it, with `descriptor` unless that is negative.
    std::uint64_t send(v1::LocalRequest& request, int descriptor = -1);
    /// The next reply, unless `until` or `stop` comes first or the socket has broken.
    std::optional<Reply> receive(Time until, const std::stop_token& stop);

   private:
    friend class LocalLink;

    LocalLink& link_;
    std::deque<Reply> replies_;  ///< Guarded by the link's lock.
    std::atomic<bool> filled_ = false;
  };

  /// Null unless the socket is there, answers in good time and proves to be the server's.
  static std::shared_ptr<LocalLink> connect(const std::string& instance, const LocalAccess& access);

  /// Takes both descriptors over. `bell` is an eventfd, which wakes the reader.
  LocalLink(int socket, int bell) : socket_(socket), bell_(bell) {}
  LocalLink(const LocalLink&) = delete;
  LocalLink& operator=(const LocalLink&) = delete;
  ~LocalLink();

  /// Whether the server has closed the socket, and so has let go of all memory.
  bool broken() const { return broken_; }
  /// Whether new work should come here.
  bool usable() const { return !broken_ && !unresponsive_; }
  /// Sends no more. The server then drops the copies that are left, and closes the socket.
  void hang_up();

  /// Shares the memory of a sealed memfd, and gives its region.
  std::optional<std::uint64_t> attach(int descriptor, std::size_t size_bytes);
  void detach(std::uint64_t region);

  /// The server stops reading when too many requests are unanswered, and then an upload that the
  /// others wait for, or a cancel, would never reach it. So copies need room that is reserved here.
  bool reserve(std::size_t copies);
  void unreserve(std::size_t copies) { reserved_ -= copies; }

 private:
  /// Empty unless it succeeds.
  std::optional<Reply> ask(v1::LocalRequest& request, int descriptor, Duration patience);
  /// Sorts replies into their mailboxes until `own` has one.
  void read_for(const Mailbox& own, Time spin_until, Time until, const std::stop_token& stop);
  /// Whether there was a packet.
  bool read_packet(const Mailbox& own);
  void post(Reply reply, const Mailbox& own);
  void mark_broken();

  const int socket_;
  const int bell_;
  std::atomic<bool> broken_ = false;
  std::atomic<bool> unresponsive_ = false;
  std::atomic<bool> has_reader_ = false;
  std::atomic<std::size_t> reserved_ = 0;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::uint64_t next_tag_ = 1;
  std::unordered_map<std::uint64_t, Mailbox*> unanswered_;
};

}  // namespace telemat::detail

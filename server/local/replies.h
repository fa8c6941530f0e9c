#pragma once

#include <deque>
#include <functional>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/clock.h"
#include "core/error.h"
#include "server/local/descriptor.h"
#include "telemat/v1/local.pb.h"

namespace telemat::local {

/// Owns a connection's socket, and keeps track of each request until its reply is sent. Any thread
/// may answer. The rest is for the socket thread.
class Replies {
 public:
  struct Load {
    std::size_t unanswered = 0;
    std::size_t unsent = 0;
    std::size_t attaches = 0;  ///< Of the unanswered.
  };

  /// `wake` asks for the socket thread's attention. It is not called after `close`.
  Replies(Descriptor socket, std::string instance, std::function<void()> wake)
      : socket_(std::move(socket)), instance_(std::move(instance)), wake_(std::move(wake)) {}

  int socket() const { return socket_.get(); }

  /// Notes a request that must be answered. False if an unanswered one has its tag.
  bool expect(const v1::LocalRequest& request);
  /// Sends at once if the socket has room, and never blocks.
  void answer(std::uint64_t tag, const Status& status, v1::LocalResponse response = {});
  /// Has the cancel `tag` answered after the copy `copy`. False if no such copy is unanswered.
  bool answer_after(std::uint64_t copy, std::uint64_t tag);
  /// Whether a cancel waits for this copy.
  bool cancelled(std::uint64_t copy);

  /// Sends what has waited for room. False if the connection is broken.
  bool flush();
  Load load();
  /// Whether `enough` holds for the load. If not, the next answer calls `wake`.
  bool check_or_watch(const std::function<bool(const Load&)>& enough);
  /// Since when the client has left no room for a reply, or Time::max().
  Time stalled_since();

  /// Later answers are dropped. The socket itself closes only when the last completion has dropped
  /// this object, so a client that sees the end knows that no device still uses its memory.
  void close();

 private:
  struct Unanswered {
    v1::LocalRequest::ActionCase action;
    std::vector<std::uint64_t> cancels{};
  };

  void send(const v1::LocalResponse& response);

  std::mutex mutex_;
  const Descriptor socket_;
  const std::string instance_;
  const std::function<void()> wake_;
  std::unordered_map<std::uint64_t, Unanswered> unanswered_;
  std::size_t attaches_ = 0;
  std::deque<std::string> unsent_;
  Time last_progress_;
  bool watched_ = false;
  bool closed_ = false;
};

}  // namespace telemat::local

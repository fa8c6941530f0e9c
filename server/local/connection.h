#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>

#include "server/local/actions.h"

namespace telemat::local {

/// Reads one client's requests, and decides when each may start. Only the socket thread uses it,
/// except for `idle`.
class Connection {
 public:
  /// When to serve it next, if it does not call `wake` first.
  struct Wants {
    bool read = false;
    bool write = false;
    Time deadline = Time::max();
  };

  /// `wake` is called on any thread, and never after destruction.
  Connection(Engine& engine, Mapper& mapper, Ration& seats, std::uint64_t client, Descriptor socket,
             std::function<void()> wake);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() { replies_->close(); }

  int socket() const { return replies_->socket(); }
  bool greeted() const { return actions_.greeted(); }
  bool idle() const { return replies_->load().unanswered == 0; }

  /// Does a fair share of what can be done without waiting. Nothing means that it must be closed.
  std::optional<Wants> serve();

  /// Tells the client why it is about to be closed, in a reply with tag 0.
  void dismiss(const Status& status) { replies_->answer(0, status); }

 private:
  bool may_read();
  bool dismiss_if_revoked();
  /// False if the connection must be closed.
  bool take(Packet& packet);
  Status admit(v1::LocalRequest& request, Packet& packet);
  Status cancel(const v1::LocalRequest& request);
  Status start(const v1::LocalRequest& request);
  void start_held();
  Time patience_for_held() const;

  const Duration timeout_;
  const Time hello_deadline_;
  const std::shared_ptr<Replies> replies_;
  Actions actions_;
  /// Read and not yet started, in order. Reading ahead lets a cancel pass the copies that wait.
  std::deque<v1::LocalRequest> held_;
  Time held_since_;  ///< When the first of them came to the front.
};

}  // namespace telemat::local

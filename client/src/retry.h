#pragma once

#include "client/src/connection.h"

namespace telemat::detail {

/// Decides whether, and when, a call that is safe to repeat is made again. Make it before the first
/// try, since the client's deadline covers them all.
class Retry {
 public:
  explicit Retry(const Connection& connection)
      : connection_(connection), deadline_(connection.deadline_from_now()) {}

  /// For a call whose first try, with this deadline, was made elsewhere and ended at `failed`.
  void take_over(Time deadline, Time failed);

  /// Waits until another try after `failure` is worthwhile. If there is to be none, it gives false
  /// and makes `failure` the error to report.
  bool again(Status& failure, const std::stop_token& stop = {});

  /// What the next try must end by. The first has no limit but the client's own.
  Time deadline() const { return trouble_start_ ? deadline_ : Time::max(); }

 private:
  const Connection& connection_;
  Time deadline_;
  std::optional<Time> trouble_start_;
  Duration pause_{};
};

/// The same error, which no Retry further out will act on.
Status as_final(Status failure);
bool is_worth_retrying(const Status& failure);

/// The pause before the next try, given the last one.
Duration longer_pause(Duration pause);
/// Returns false if it is stopped first.
bool pause_until(Time until, const std::stop_token& stop);

/// Makes a call that is safe to repeat, as often as Retry allows.
Status call_patiently(const Connection& connection, const char* method,
                      const Connection::Message& request, Connection::Message& response,
                      CallOptions options = {});

}  // namespace telemat::detail

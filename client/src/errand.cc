#include "client/src/errand.h"

#include <algorithm>
#include <future>
#include <mutex>

#include "client/src/outcome.h"
#include "client/src/raise.h"
#include "client/src/session.h"

namespace telemat::detail {
namespace {

bool holds_much(const Shipment& shipment) {
  const auto is_large = [](const VertexRef& vertex) {
    return vertex->size_bytes > kLargestInlineOperand;
  };
  return std::ranges::any_of(shipment.used, is_large) ||
         std::ranges::any_of(shipment.kept, is_large, &Shipment::Kept::vertex);
}

/// The reply waits in its ticket, and is copied out by the thread that asks for it. But a job that
/// holds much on the server is concluded as soon as it has succeeded, since nobody may ask.
class Errand final : public Pending, private AnswerListener {
 public:
  Errand(std::shared_ptr<Session> session, Targets targets, const JobOptions& options)
      : session_(std::move(session)),
        targets_(std::move(targets)),
        options_(options),
        writes_seen_(session_->late_readers().writes()),
        shipment_(session_->pack_now(targets_, options_, Keeping::kUnclaimed)) {
    if (shipment_.lacks_lease || has_transfers(shipment_)) {
      start_thread(Keeping::kUnclaimed, std::nullopt);
      return;
    }
    status_ = failure_of_inputs(shipment_);
    if (!status_.ok() || shipment_.program.outputs.empty()) return;
    ticket_ = session_->send(
        shipment_, shipment_.program, Pipeline::Sending::kSoon,
        {.listener = holds_much(shipment_) ? static_cast<AnswerListener*>(this) : nullptr});
  }
  Errand(const Errand&) = delete;
  Errand& operator=(const Errand&) = delete;
  ~Errand() override {
    if (ticket_ != nullptr) ticket_->listen(nullptr);
    cancel();
  }

  bool ready(std::chrono::nanoseconds timeout) override {
    const Time now = Clock::now();
    return wait(timeout < Time::max() - now ? now + std::max(timeout, {}) : Time::max());
  }

  void finish() override {
    wait(Time::max());
    if (std::exchange(taken_, true)) throw std::future_error(std::future_errc::no_state);
    raise_if_error(thread_.valid() ? thread_.get() : status_);
  }

  void cancel() override {
    if (ticket_ != nullptr) session_->pipeline().cancel(*ticket_);
    const std::scoped_lock lock(mutex_);
    cancelled_ = true;
    stop_.request_stop();
  }

 private:
  bool wait(Time until) {
    if (ticket_ != nullptr && !session_->pipeline().await(*ticket_, {}, until)) return false;
    conclude();
    if (!thread_.valid()) return true;
    if (until != Time::max()) return thread_.wait_until(until) == std::future_status::ready;
    thread_.wait();
    return true;
  }

  void answered(Answer& answer) override {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(concluded_, true)) return;
    status_ = take(answer);
    let_go();
  }

  void conclude() {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(concluded_, true) || thread_.valid()) return;
    if (ticket_ != nullptr) {
      status_ = ticket_->status.ok() ? take(ticket_->answer) : ticket_->status;
    } else if (status_.ok()) {
      normalize_bools(targets_);
    }
    if (!status_.ok() && ticket_ != nullptr && !cancelled_) try_again();
    if (!thread_.valid()) let_go();
  }

  void try_again() {
    if (shipment_.keeps_unasked && lacks_room(status_)) {
      start_thread(Keeping::kOnlyAsked, writes_seen_);
    } else if (has_reason(status_, reason::kLeaseGone)) {
      start_thread(Keeping::kUnclaimed, writes_seen_);
    } else if (is_worth_retrying(status_) && session_->connection().reached()) {
      start_thread(Keeping::kUnclaimed, writes_seen_, ticket_.get());
    }
  }

  Status take(Answer& answer) {
    RETURN_IF_ERROR(session_->unpack(shipment_, answer));
    session_->settle(shipment_);
    normalize_bools(targets_);
    return OkStatus();
  }

  void let_go() {
    shipment_ = {};
    targets_.clear();
  }

  /// A second try gives `writes_seen`, and is not made if it could read what was put meanwhile.
  void start_thread(Keeping keeping, std::optional<std::uint64_t> writes_seen,
                    const Ticket* earlier = nullptr) {
    std::shared_ptr<LateReaders> reading;
    if (reads_a_name(shipment_.program)) {
      LateReaders& readers = session_->late_readers();
      const std::optional<std::uint64_t> place = readers.enter(writes_seen);
      if (!place) return;
      reading.reset(&readers, [at = *place](LateReaders* from) { from->leave(at); });
    }
    shipment_ = {};
    stop_ = std::stop_source();
    auto work = [this, keeping, earlier, stop = stop_.get_token(),
                 reading = std::move(reading)]() mutable {
      const std::shared_ptr<LateReaders> until_done = std::move(reading);
      const Targets targets = std::exchange(targets_, {});
      return Status(session_->run(targets, options_, stop, keeping, earlier).status());
    };
    thread_ = std::async(std::launch::async, std::move(work));
  }

  const std::shared_ptr<Session> session_;
  Targets targets_;
  const JobOptions options_;
  const std::uint64_t writes_seen_;
  Shipment shipment_;
  TicketRef ticket_;  ///< Set only by the constructor.
  std::mutex mutex_;
  Status status_;
  bool concluded_ = false;
  bool cancelled_ = false;
  bool taken_ = false;
  std::stop_source stop_{std::nostopstate};
  std::shared_future<Status> thread_;  ///< Last, since its end waits for the thread.
};

}  // namespace

std::unique_ptr<Pending> start_errand(std::shared_ptr<Session> session, Targets targets,
                                      const JobOptions& options) {
  return std::make_unique<Errand>(std::move(session), std::move(targets), options);
}

}  // namespace telemat::detail

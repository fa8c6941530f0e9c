#include "client/src/errand.h"

#include <future>
#include <mutex>

#include "client/src/raise.h"
#include "client/src/session.h"

namespace telemat::detail {
namespace {

/// The reply waits in its ticket, and is copied out by the thread that asks for it.
class Errand final : public Pending {
 public:
  Errand(std::shared_ptr<Session> session, Targets targets, const JobOptions& options)
      : session_(std::move(session)),
        targets_(std::move(targets)),
        options_(options),
        shipment_(session_->pack_now(targets_, options_, Keeping::kUseful)) {
    if (shipment_.lacks_lease || has_transfers(shipment_)) {
      start_thread(Keeping::kUseful);
      return;
    }
    status_ = failure_of_writers(shipment_);
    if (!status_.ok() || shipment_.program.outputs.empty()) return;
    ticket_ = session_->send(shipment_, shipment_.program, Pipeline::Sending::kSoon);
  }
  Errand(const Errand&) = delete;
  Errand& operator=(const Errand&) = delete;
  ~Errand() override { cancel(); }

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

  void conclude() {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(concluded_, true) || thread_.valid()) return;
    if (ticket_ != nullptr && status_.ok()) status_ = ticket_->status;
    if (ticket_ != nullptr && status_.ok()) {
      status_ = session_->unpack(shipment_, ticket_->answer);
      if (status_.ok()) session_->settle(shipment_);
    }
    if (status_.ok()) normalize_bools(targets_);
    const bool no_room = shipment_.keeps_unasked && has_reason(status_, reason::kOutOfMemory);
    if (!cancelled_ && (no_room || has_reason(status_, reason::kLeaseGone))) {
      return start_thread(no_room ? Keeping::kOnlyAsked : Keeping::kUseful);
    }
    shipment_ = {};
    targets_.clear();
  }

  void start_thread(Keeping keeping) {
    shipment_ = {};
    stop_ = std::stop_source();
    thread_ = std::async(std::launch::async, [this, keeping, stop = stop_.get_token()] {
      const Targets targets = std::exchange(targets_, {});
      return Status(session_->run(targets, options_, stop, keeping).status());
    });
  }

  const std::shared_ptr<Session> session_;
  Targets targets_;
  const JobOptions options_;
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

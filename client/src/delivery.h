// One try at a shipment, for a caller that waits.
#pragma once

#include "client/src/courier.h"
#include "client/src/ticket.h"

namespace telemat::detail {

/// The session and the shipment must outlive it. A job that is unanswered when it goes is given up.
class Delivery final : private JobCall {
 public:
  /// The job must end by `deadline`, or if that is Time::max(), by the client's from when it is
  /// sent.
  Delivery(Session& session, const Shipment& shipment, Time deadline)
      : session_(session), shipment_(shipment), deadline_(deadline) {}
  Delivery(const Delivery&) = delete;
  Delivery& operator=(const Delivery&) = delete;
  ~Delivery() override { give_up(); }

  Status run(Courier& courier, const std::stop_token& stop);

  /// It may have, even if a download failed.
  bool job_succeeded() const { return job_succeeded_ && !shipment_.program.outputs.empty(); }
  /// After a failure: whether the job has had no answer, though the server may have accepted it.
  bool in_doubt() const { return in_doubt_; }
  Written take_written() { return std::move(written_); }

 private:
  void send(Outputs outputs) override;
  Status await(const std::stop_token& stop) override;
  void give_up();

  Session& session_;
  const Shipment& shipment_;
  Time deadline_;
  std::stop_token stop_;
  TicketRef ticket_;
  Outputs outputs_ = Outputs::kAll;
  bool job_succeeded_ = false;
  bool in_doubt_ = false;
  Written written_;
};

}  // namespace telemat::detail

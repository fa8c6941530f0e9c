#include "server/scheduler/shares.h"

#include <algorithm>
#include <utility>

namespace telemat {
namespace {

constexpr double kCreditSlices = 2;
constexpr double kCreditSlicesWithoutMemory = 1000;

/// An urgent launch's events also time its wait for a larger kernel to give way.
constexpr double kMostUrgentEstimates = 4;

}  // namespace

void Shares::correct(Share& share, double estimate, double seconds) {
  share.time += (seconds - estimate) / share.account.terms.weight;
  share.account.device_seconds += seconds;
  busy_seconds_ += seconds;
}

void Shares::catch_up(Share& share) const {
  const Account& account = share.account;
  const double slices = account.line.short_of_memory ? kCreditSlicesWithoutMemory : kCreditSlices;
  share.time = std::max(share.time, floor_ - slices * slice_seconds_ / account.terms.weight);
}

bool Shares::is_ahead(const Share& share) const {
  return lead_seconds(share) > kCreditSlices * slice_seconds_;
}

void Shares::queued(Share& share, const Share* held, double estimate) {
  floor_ = std::max(floor_, std::min(share.time, held != nullptr ? held->time : share.time));
  share.time += estimate / share.account.terms.weight;
}

void Shares::retired_urgent(Share& share, double estimate, double measured) {
  const double seconds = std::min(measured, kMostUrgentEstimates * estimate);
  urgent_seconds_ += seconds;
  correct(share, estimate, seconds);
}

void Shares::retired(Share& share, double estimate, double measured, std::unique_ptr<Event> end) {
  // Launches on several streams may overlap, so together they are charged no more than their span.
  const double later = last_end_ ? end->seconds_since(*last_end_) : 0;
  if (later >= 0) last_end_ = std::move(end);
  span_seconds_ = std::max(span_seconds_ + std::max(later, 0.0), measured - std::min(later, 0.0));
  const double own = std::max(std::min(measured, span_seconds_ - charged_seconds_), 0.0);
  charged_seconds_ += own;
  // Urgent launches that cut in are paid for by their own tenants.
  const double net = own - std::exchange(urgent_seconds_, 0);
  correct(share, estimate, std::max(net, std::min(own, estimate / 2)));
}

}  // namespace telemat

#include "server/scheduler/shares.h"

#include <algorithm>

namespace telemat {
namespace {

constexpr double kCreditSlices = 2;
constexpr double kCreditSlicesWithoutMemory = 1000;

/// An urgent launch's events also time its wait for a larger kernel to give way.
constexpr double kMostUrgentEstimates = 4;

}  // namespace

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

void Shares::retired(Share& share, double estimate, double measured, bool urgent) {
  double seconds = 0;
  if (urgent) {
    seconds = std::min(measured, kMostUrgentEstimates * estimate);
    urgent_seconds_ += seconds;
  } else {
    // Its events also time the urgent launches that cut in, which their own tenants pay for.
    seconds = std::max(measured - urgent_seconds_, std::min(measured, estimate / 2));
    urgent_seconds_ = 0;
  }
  share.time += (seconds - estimate) / share.account.terms.weight;
  share.account.device_seconds += seconds;
}

}  // namespace telemat

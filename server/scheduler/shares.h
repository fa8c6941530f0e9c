#pragma once

#include <map>
#include <memory>

#include "server/device/device.h"
#include "server/scheduler/accounts.h"

namespace telemat {

/// A tenant's use of one device.
struct Share {
  Account& account;
  double time = 0;  ///< The seconds that it has had, over its weight. The least goes next.
};

/// The books of weighted fair queuing on one device. A launch is charged by its estimate when it is
/// queued, and that is corrected by its events when it retires.
class Shares {
 public:
  explicit Shares(double slice_seconds) : slice_seconds_(slice_seconds) {}

  /// It lasts as long as this does.
  Share& of(Account& account) {
    return shares_.try_emplace(&account, Share{account}).first->second;
  }

  /// Forgets most of the time that a tenant has left unused. One that has been kept from the device
  /// for want of memory keeps more.
  void catch_up(Share& share) const;
  /// The device time that it has had beyond its due; negative if it is owed some.
  double lead_seconds(const Share& share) const {
    return (share.time - floor_) * share.account.terms.weight;
  }
  /// Whether that is more than a burst of small jobs may take.
  bool is_ahead(const Share& share) const;

  /// `held` has the least time of those that have a launch waiting for room, or is null.
  void queued(Share& share, const Share* held, double estimate);
  void retired_urgent(Share& share, double estimate, double measured);
  /// Launches may retire in another order than they ended.
  void retired(Share& share, double estimate, double measured, std::unique_ptr<Event> end);
  /// No launch is on the ordinary streams.
  void rest() {
    urgent_seconds_ = span_seconds_ = charged_seconds_ = 0;
    last_end_.reset();
  }

  /// All that its tenants have been charged.
  double busy_seconds() const { return busy_seconds_; }

 private:
  void correct(Share& share, double estimate, double seconds);

  double busy_seconds_ = 0;
  double slice_seconds_;
  std::map<const Account*, Share> shares_;
  double floor_ = 0;           ///< The time of the busy tenant that has had least. It only grows.
  double urgent_seconds_ = 0;  ///< Charged since an ordinary launch last retired.

  // Of the ordinary launches that have retired since the last rest.
  std::unique_ptr<Event> last_end_;
  double span_seconds_ = 0;  ///< From their first start to their last end.
  double charged_seconds_ = 0;
};

}  // namespace telemat

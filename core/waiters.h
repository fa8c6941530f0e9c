#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace telemat {

/// If set, a wait is wanted only for as long as this object lives.
using Interest = std::optional<std::weak_ptr<const void>>;

/// Callbacks for one event. Those whose interest has lapsed are dropped as others come, so waits
/// that are given up do not pile up. One may still be called after its interest has lapsed.
template <class... Arguments>
class Waiters {
 public:
  struct Waiter {
    std::function<void(Arguments...)> call;
    Interest interest;
  };

  void push_back(std::function<void(Arguments...)> call, Interest interest = {}) {
    if (waiters_.size() == waiters_.capacity()) {
      std::erase_if(waiters_,
                    [](const Waiter& each) { return each.interest && each.interest->expired(); });
      waiters_.reserve(2 * waiters_.size());
    }
    waiters_.push_back({std::move(call), std::move(interest)});
  }

  std::vector<Waiter> take() { return std::exchange(waiters_, {}); }

 private:
  std::vector<Waiter> waiters_;
};

}  // namespace telemat

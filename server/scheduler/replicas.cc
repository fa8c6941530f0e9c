#include "server/scheduler/replicas.h"

#include <algorithm>

#include "server/plan/estimate.h"

namespace telemat {
namespace {

constexpr std::size_t kMostOnADevice = 1024;

/// Two jobs that each copy a value are enough, and one is not, however long it waits.
constexpr std::size_t kFewestMisses = 2;
constexpr double kCopiesLost = 1.5;

}  // namespace

bool Replicas::miss(Value& value, std::size_t device, double seconds) const {
  Replica& replica = value.replicas()[device];
  if (replica.memory != nullptr || replica.copying) return false;
  ++replica.misses;
  replica.lost_seconds += seconds;
  const double cost = peer_copy_seconds(value.size_bytes(), fleet_.devices[device].device.rates());
  return replica.misses >= kFewestMisses && replica.lost_seconds >= kCopiesLost * cost;
}

void Replicas::add(const ValueRef& value, std::size_t device, Allocation memory) {
  if (holders_[device].size() >= kMostOnADevice) {
    const std::vector<ValueRef> values = ranked(device);
    if (values.size() >= kMostOnADevice) values.back()->replicas().erase(device);
  }
  value->replicas()[device] = {std::make_shared<Allocation>(std::move(memory))};
  touch(*value, device);
  // It is there already if its last replica was dropped since the list was last cleaned.
  std::erase_if(holders_[device], [&](const auto& holder) { return holder.lock() == value; });
  holders_[device].push_back(value);
}

std::vector<ValueRef> Replicas::ranked(std::size_t device) {
  std::vector<ValueRef> values;
  for (const auto& holder : holders_[device]) {
    ValueRef value = holder.lock();
    if (value != nullptr && value->replica_on(device) != nullptr)
      values.push_back(std::move(value));
  }
  holders_[device].assign(values.begin(), values.end());
  std::ranges::sort(values, std::greater<>{}, [&](const ValueRef& value) {
    const Replica& replica = value->replicas()[device];
    return std::pair{replica.memory.use_count() > 1, replica.last_use};
  });
  return values;
}

std::optional<Reservation> Replicas::reserve(std::size_t device, std::size_t bytes) {
  Budget& memory = fleet_.devices[device].memory;
  if (bytes > memory.free_bytes()) {
    std::size_t free_soon = memory.free_bytes();
    for (std::vector<ValueRef> values = ranked(device); free_soon < bytes && !values.empty();
         values.pop_back()) {
      free_soon += allocated_size(values.back()->size_bytes());
      values.back()->replicas().erase(device);
    }
  }
  return memory.reserve(bytes);
}

}  // namespace telemat

#include "server/engine/load_line.h"

#include <algorithm>
#include <set>

namespace telemat {
namespace {

/// Whether memory that its own tenant, or another, gives back could cure the refusal.
bool would_make_room(const Status& refusal, bool own) {
  return has_reason(refusal, reason::kOutOfMemory) ||
         (own && has_reason(refusal, reason::kQuotaExceeded));
}

/// Drops the askers that have lost interest.
bool has_askers(Waiters<const StatusOr<ValueRef>&>& askers) {
  bool any = false;
  for (auto& [call, interest] : askers.take()) {
    if (interest && interest->expired()) continue;
    askers.push_back(std::move(call), std::move(interest));
    any = true;
  }
  return any;
}

}  // namespace

LoadLine::Ticket LoadLine::take_ticket(const Tenant& tenant) {
  const auto place = places_.emplace_hint(places_.end(), ++issued_, tenant);
  return {&place->first, [this, place](const std::uint64_t*) {
            places_.erase(place);
            if (wishes_.empty()) return;
            place_freed_ = true;
            disk_.stir();
          }};
}

bool LoadLine::could_ever_fit(const FileHeader& header) const {
  std::uint64_t capacity = 0;
  for (const auto& device : state_.devices) capacity += device->capacity_bytes();
  return header.type.size_bytes() <=
         std::min(capacity, state_.terms_of(header.tenant).memory_bytes.value_or(capacity));
}

/// Durable tensors that nothing is using make way, since they can be loaded again.
StatusOr<ValueRef> LoadLine::allocate(const FileHeader& header) {
  const auto attempt = [&] {
    return state_.scheduler->allocate(header.tenant, header.type, {.shard = header.sharded});
  };
  StatusOr<ValueRef> value = attempt();
  if (value.ok() || !could_ever_fit(header)) return value;
  for (const Resident* idle : state_.names.idle_durables()) {
    if (!would_make_room(value.status(), idle->file->header.tenant == header.tenant)) continue;
    state_.names.unload(*idle->file, idle->value.get());
    value = attempt();
    if (value.ok()) break;
  }
  return value;
}

bool LoadLine::may_gain_room(const Wish& wish, const Status& refusal) const {
  return could_ever_fit(wish.file->header) &&
         std::any_of(places_.begin(), places_.find(*wish.ticket), [&](const auto& place) {
           return would_make_room(refusal, place.second == wish.tenant());
         });
}

void LoadLine::request(const StoredRef& file, Answer answer, const Interest& interest) {
  if (const auto known = wish_for_.find(file.get()); known != wish_for_.end()) {
    return known->second->askers.push_back(std::move(answer), interest);
  }
  const auto wish = wishes_.insert(wishes_.end(), {file, take_ticket(file->header.tenant)});
  wish->askers.push_back(std::move(answer), interest);
  wish_for_.emplace(file.get(), wish);
  ++file->loads;
  if (++wishes_of_[wish->tenant()] == 1) serve(wish);
}

/// False if it must wait.
bool LoadLine::serve(Wishes::iterator wish) {
  const StatusOr<ValueRef> value = allocate(wish->file->header);
  if (value.ok()) {
    start_(wish->file, *value, wish->ticket);
  } else if (may_gain_room(*wish, value.status())) {
    return false;
  }
  end(wish, value);
  return true;
}

void LoadLine::end(Wishes::iterator wish, const StatusOr<ValueRef>& value) {
  Wish ended = std::move(*wish);
  wishes_.erase(wish);
  wish_for_.erase(ended.file.get());
  --wishes_of_[ended.tenant()];
  disk_.end_load(*ended.file);
  const StatusOr<ValueRef> outcome =
      value.ok() ? value
                 : in_context("cannot load " + quote(ended.file->header.name), value.status());
  for (const auto& asker : ended.askers.take()) asker.call(outcome);
}

void LoadLine::advance() {
  if (!std::exchange(place_freed_, false)) return;
  std::set<Tenant> held_up;
  for (auto next = wishes_.begin(); next != wishes_.end();) {
    const auto wish = next++;
    if (held_up.contains(wish->tenant())) continue;
    if (!has_askers(wish->askers)) {
      end(wish, error(reason::kCallCancelled, "nobody wants it any more"));
    } else if (!serve(wish)) {
      held_up.insert(wish->tenant());
    }
  }
}

void LoadLine::fail_all(const Status& status) {
  while (!wishes_.empty()) end(wishes_.begin(), status);
}

}  // namespace telemat

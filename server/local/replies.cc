#include "server/local/replies.h"

#include "server/local/packets.h"
#include "wire/errors.h"

namespace telemat::local {

bool Replies::expect(const v1::LocalRequest& request) {
  const std::scoped_lock lock(mutex_);
  if (!unanswered_.emplace(request.tag(), Unanswered{request.action_case()}).second) return false;
  if (request.has_attach()) ++attaches_;
  return true;
}

void Replies::answer(std::uint64_t tag, const Status& status, v1::LocalResponse response) {
  response.set_tag(tag);
  if (!status.ok()) wire::encode(status, instance_, *response.mutable_error());
  const std::scoped_lock lock(mutex_);
  if (closed_) return;
  send(response);
  if (const auto request = unanswered_.extract(tag)) {
    if (request.mapped().action == v1::LocalRequest::kAttach) --attaches_;
    response.Clear();
    for (const std::uint64_t cancel : request.mapped().cancels) {
      unanswered_.erase(cancel);
      response.set_tag(cancel);
      send(response);
    }
  }
  if (std::exchange(watched_, false)) wake_();
}

void Replies::send(const v1::LocalResponse& response) {
  std::string bytes = response.SerializeAsString();
  // An empty packet would read as the end of the connection, so a tag of 0 is then spelled out.
  if (bytes.empty()) bytes = {v1::LocalResponse::kTagFieldNumber << 3, 0};
  if (unsent_.empty()) {
    if (send_packet(socket(), bytes) == Passage::kDone) return;
    last_progress_ = Clock::now();
    wake_();
  }
  unsent_.push_back(std::move(bytes));
}

bool Replies::answer_after(std::uint64_t copy, std::uint64_t tag) {
  const std::scoped_lock lock(mutex_);
  const auto found = unanswered_.find(copy);
  if (found == unanswered_.end()) return false;
  auto& [action, cancels] = found->second;
  if (action != v1::LocalRequest::kUpload && action != v1::LocalRequest::kDownload) return false;
  cancels.push_back(tag);
  return true;
}

bool Replies::cancelled(std::uint64_t copy) {
  const std::scoped_lock lock(mutex_);
  const auto found = unanswered_.find(copy);
  return found != unanswered_.end() && !found->second.cancels.empty();
}

bool Replies::flush() {
  const std::scoped_lock lock(mutex_);
  for (; !unsent_.empty(); unsent_.pop_front()) {
    const Passage passage = send_packet(socket(), unsent_.front());
    if (passage != Passage::kDone) return passage == Passage::kLater;
    last_progress_ = Clock::now();
  }
  return true;
}

Replies::Load Replies::load() {
  const std::scoped_lock lock(mutex_);
  return {unanswered_.size(), unsent_.size(), attaches_};
}

bool Replies::check_or_watch(const std::function<bool(const Load&)>& enough) {
  const std::scoped_lock lock(mutex_);
  if (enough({unanswered_.size(), unsent_.size(), attaches_})) return true;
  watched_ = true;
  return false;
}

Time Replies::stalled_since() {
  const std::scoped_lock lock(mutex_);
  return unsent_.empty() ? Time::max() : last_progress_;
}

void Replies::close() {
  const std::scoped_lock lock(mutex_);
  closed_ = true;
  unsent_.clear();
}

}  // namespace telemat::local

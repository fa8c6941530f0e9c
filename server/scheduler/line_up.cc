#include "server/scheduler/line_up.h"

#include <algorithm>
#include <tuple>

namespace telemat {
namespace {

constexpr std::chrono::seconds kLongestPassedOver{5};

}  // namespace

void LineUp::order(std::list<Job>& waiting, Time now) {
  ++passes_;
  lines_.clear();
  for (Job& job : waiting) {
    Account::Line& line = job.account().line;
    const bool first = std::exchange(line.pass, passes_) != passes_;
    if (first) lines_.emplace_back(&job.account(), line.oldest);
    for (Lane& lane : job.lanes()) lane.state.shares.catch_up(lane.share);
    if (!first && job.ticket().number > line.oldest) continue;
    line.oldest = job.ticket().number;
    const Lane& lane = job.lanes().front();
    line.lead_seconds = lane.state.shares.lead_seconds(lane.share);
  }
  for (const auto& [account, oldest] : lines_) {
    account->line.short_of_memory = false;
    if (account->line.oldest != oldest) account->line.oldest_since = now;
  }

  const auto rank = [&](const Job& job) {
    const Account::Line& line = job.account().line;
    const std::uint64_t number = job.ticket().number;
    const bool overdue = number == line.oldest && now - line.oldest_since > kLongestPassedOver;
    return std::tuple{line.lead_seconds, line.oldest, !overdue, -job.priority(), number};
  };
  const auto before = [&](const Job& a, const Job& b) { return rank(a) < rank(b); };
  if (!std::ranges::is_sorted(waiting, before)) waiting.sort(before);
}

}  // namespace telemat
